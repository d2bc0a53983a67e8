"""Moving averages of variables and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._models.stored_names import FORMER_NAME
from .._src.graph import ops
from .._src.graph.graph import GraphKeys
from .._src.graph.operation import Operation
from .._src.graph.scopes import get_collection, name_scope
from .._src.graph.tensor import Tensor
from .._src.graph.variable_scopes import get_variable_scope
from .._src.graph.variables import Variable, global_variables, trainable_variables
from .._src.shape import dtypes
from ._optimizer import slot_for


class ExponentialMovingAverage:
    """average -= (1 - decay) * (average - value). A variable's starts at its first value, a tensor's at 0.

    With `num_updates` the decay is at most (1 + num_updates) / (10 + num_updates). `zero_debias`
    corrects tensors' averages for that start.
    """

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        self._decay, self._num_updates, self._zero_debias, self.name = (
            decay,
            num_updates,
            zero_debias,
            name,
        )
        self._averages: dict[Any, Variable] = {}
        self._biased: dict[Any, tuple[Variable, Variable]] = {}

    def apply(self, var_list: Sequence[Any] | None = None) -> Operation:
        """An op that moves the average of each of `var_list`, by default the trainable variables."""
        values = trainable_variables() if var_list is None else list(var_list)
        with ops.graph_of(values).as_default():
            for value in values:
                if value not in self._averages:
                    self._create(value)
            with name_scope(self.name) as name:
                decay = ops.convert_to_tensor(self._decay)
                if self._num_updates is not None:
                    count = ops.cast(self._num_updates, decay.dtype)
                    decay = ops.minimum(decay, (1 + count) / (10 + count))
                return ops.group([self._move(value, decay) for value in values], name=name)

    def _create(self, value: Any) -> None:
        if not value.dtype.is_floating:
            raise TypeError(f"only floats can be averaged, but '{value.name}' is {value.dtype}")
        if isinstance(value, Variable):
            self._averages[value] = slot_for(value, value.initialized_value, self.name)
            value.graph.add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, value)
            return
        value.shape.assert_is_fully_defined()
        average = self._averages[value] = slot_for(
            value, lambda: ops.zeros(value.shape, value.dtype), self.name
        )
        if former := value.op._extra_attrs.get(FORMER_NAME):
            average.op.set_attr(FORMER_NAME, former)
        if self._zero_debias:
            biased = slot_for(average, lambda: ops.zeros_like(average), "biased")
            self._biased[value] = (
                biased,
                slot_for(average, lambda: ops.zeros([], value.dtype), "local_step"),
            )

    def _move(self, value: Any, decay: Tensor) -> Any:
        average, wide = self._averages[value], dtypes.accumulator(value.dtype)
        share = ops.cast(1 - ops.cast(decay, wide), value.dtype)
        if value not in self._biased:
            return average.assign_sub((average - value) * share)
        biased, steps = self._biased[value]
        return average.assign(
            biased.assign_sub((biased - value) * share) / (1 - (1 - share) ** steps.assign_add(1))
        )

    def average(self, var: Any) -> Variable | None:
        """The variable that holds an average, once `apply` has made it."""
        return self._averages.get(var)

    def average_name(self, var: Any) -> str:
        """The name under which an average is saved."""
        if var in self._averages:
            return str(self._averages[var].op.name)
        return "/".join(filter(None, [get_variable_scope().name, var.op.name, self.name]))

    def variables_to_restore(
        self, moving_avg_variables: Sequence[Variable] | None = None
    ) -> dict[str, Variable]:
        """A name map for a `Saver` that loads the averages into the variables themselves."""
        if moving_avg_variables is None:
            moving_avg_variables = trainable_variables() + get_collection(
                GraphKeys.MOVING_AVERAGE_VARIABLES
            )
        averaged = {self.average_name(variable): variable for variable in moving_avg_variables}
        done = set(moving_avg_variables)
        return {x.op.name: x for x in global_variables() if x not in done} | averaged
