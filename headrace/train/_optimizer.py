"""`Optimizer`. It only adds ops, so a whole step compiles as one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._src.graph import ops
from .._src.graph.gradients import gradients
from .._src.graph.graph import Graph, GraphKeys
from .._src.graph.nest import flatten
from .._src.graph.operation import Operation
from .._src.graph.scopes import name_scope
from .._src.graph.slices import IndexedSlices
from .._src.graph.tensor import Tensor
from .._src.graph.variable_scopes import variable_name
from .._src.graph.variables import Variable
from .._src.shape import dtypes


class Optimizer:
    """The base class, with TensorFlow's hooks. A subclass writes at least `_apply_dense`."""

    GATE_NONE, GATE_OP, GATE_GRAPH = range(3)

    def __init__(self, use_locking: bool, name: str) -> None:
        self._use_locking, self._name = use_locking, name
        self._slots: dict[str, dict[Tensor, Variable]] = {}
        self._non_slots: dict[tuple[str, Graph], Variable] = {}

    def get_name(self) -> str:
        return self._name

    def minimize(
        self,
        loss: Any,
        global_step: Variable | None = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Operation:
        """An op that takes one step down `loss`, and then adds one to `global_step`."""
        weight = {} if grad_loss is None else {"grad_loss": grad_loss}
        pairs = self.compute_gradients(loss, var_list=var_list, **weight)
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self,
        loss: Any,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> list[tuple[Any, Variable]]:
        """Each of `var_list`, by default the trainable variables, with its gradient or None."""
        loss = ops.convert_to_tensor(loss() if callable(loss) else loss)
        if not loss.dtype.is_floating:
            raise ValueError(f"a loss must be a float, but '{loss.name}' is {loss.dtype}")
        if var_list is None:
            var_list = loss.graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)
        variables = list(dict.fromkeys(flatten(var_list)))
        if not variables:
            raise ValueError("there are no variables to optimize")
        found = gradients(loss, variables, None if grad_loss is None else [grad_loss])
        return list(zip(found, variables, strict=True))

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Variable]],
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Operation:
        """An op that applies each gradient that is not None to its variable."""
        given = list(grads_and_vars)
        for _, variable in given:
            if not isinstance(variable, Variable):
                raise TypeError(f"only variables can be optimized, but got {variable!r}")
        pairs = [(gradient, variable) for gradient, variable in given if gradient is not None]
        if not pairs:
            raise ValueError(f"the loss has no gradient for any of {[v.name for _, v in given]}")
        with ops.graph_of([pairs[0][1]]).as_default() as graph:
            self._create_slots([variable for _, variable in pairs])
            with name_scope(name, self._name) as name:
                self._prepare()
                updates = [self._update(gradient, variable) for gradient, variable in pairs]
                done = self._finish(updates, name if global_step is None else "update")
                if global_step is None:
                    return done
                with graph.control_dependencies([done]):
                    return ops.group(global_step.assign_add(1, read_value=False), name=name)

    def _update(self, gradient: Any, variable: Variable) -> Any:
        with name_scope(f"update_{variable.op.name}"):
            if isinstance(gradient, IndexedSlices):
                update = self._apply_sparse_duplicate_indices(gradient, variable)
            else:
                update = self._apply_dense(
                    ops.convert_to_tensor(gradient, variable.dtype), variable
                )
            if variable.constraint is None:
                return update
            with ops.graph_of([]).control_dependencies([update]):
                return variable.assign(variable.constraint(variable.read_value()), read_value=False)

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        """The variable that the optimizer keeps for `var` under this name, such as Adam's "m"."""
        return self._slots.get(name, {}).get(var.handle)

    def get_slot_names(self) -> list[str]:
        return sorted(self._slots)

    def variables(self) -> list[Variable]:
        """All of the optimizer's own variables, sorted by name."""
        slots = [slot for by_variable in self._slots.values() for slot in by_variable.values()]
        return sorted([*slots, *self._non_slots.values()], key=lambda variable: variable.name)

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        """Make the optimizer's variables."""

    def _prepare(self) -> None:
        """Add what all of a step's updates share."""

    def _apply_dense(self, grad: Tensor, var: Variable) -> Any:
        """Return the op that updates one variable."""
        return self._resource_apply_dense(grad, var)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _apply_dense")

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Any:
        if type(self)._apply_sparse is Optimizer._apply_sparse:
            return self._apply_dense(
                IndexedSlices(grad.values, grad.indices, ops.shape(var)).as_tensor(), var
            )
        rows, places = ops.unique(grad.indices)
        totals = ops.unsorted_segment_sum(grad.values, places, ops.size(rows))
        return self._apply_sparse(IndexedSlices(totals, rows, grad.dense_shape), var)

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        """Like `_apply_dense`, for slices with no row repeated. Without this, they are made dense."""
        raise NotImplementedError

    def _finish(self, update_ops: list[Any], name_scope: str) -> Operation:
        """Return the op that ends a step."""
        return ops.group(update_ops, name=name_scope)

    def _get_or_make_slot(self, var: Variable, val: Any, slot_name: str, op_name: str) -> Variable:
        slots = self._slots.setdefault(slot_name, {})
        if var.handle not in slots:
            slots[var.handle] = slot_for(var, val, op_name)
        return slots[var.handle]

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Variable:
        return self._get_or_make_slot(var, lambda: ops.zeros_like(var), slot_name, op_name)

    def _create_non_slot_variable(
        self, initial_value: Any, name: str, colocate_with: Variable
    ) -> Variable:
        key = name, colocate_with.graph
        if key not in self._non_slots:
            self._non_slots[key] = Variable(initial_value, trainable=False, name=name)
        return self._non_slots[key]

    def _get_non_slot_variable(self, name: str, graph: Graph) -> Variable:
        return self._non_slots[name, graph.outermost]


def slot_for(primary: Any, value: Callable[[], Tensor] | Tensor, suffix: str) -> Variable:
    """A variable that is named after another, as TensorFlow names it."""
    with primary.graph.outermost.name_scope(None):
        name = variable_name(f"{primary.op.name}/{suffix}")
        return Variable(value, False, None, primary.shape.is_fully_defined(), name=name)


def wide(value: Any, var: Variable) -> Tensor:
    """A hyperparameter or a gradient, in the type that a variable's update is computed in."""
    value, dtype = value() if callable(value) else value, dtypes.accumulator(var.dtype)
    return ops.cast(value, dtype) if hasattr(value, "as_tensor") else ops.constant(value, dtype)
