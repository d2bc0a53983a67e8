"""Optimizers, by TensorFlow's formulas. They only add ops, so a whole step compiles as one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ._src.graph import ops
from ._src.graph.gradients import gradients
from ._src.graph.graph import Graph, GraphKeys
from ._src.graph.initializers import zeros_initializer
from ._src.graph.nest import flatten
from ._src.graph.operation import Operation
from ._src.graph.scopes import name_scope
from ._src.graph.tensor import Symbolic, Tensor
from ._src.graph.variable_scopes import get_variable
from ._src.graph.variables import Variable
from ._src.shape import dtypes

__all__ = [
    "AdamOptimizer",
    "GradientDescentOptimizer",
    "MomentumOptimizer",
    "Optimizer",
    "get_global_step",
    "get_or_create_global_step",
]


class Optimizer:
    """The base class. A subclass writes `_apply_dense`. A hyperparameter may be a tensor."""

    def __init__(self, use_locking: bool, name: str) -> None:
        self._name = name
        self._slots: dict[str, dict[Tensor, Variable]] = {}
        self._own_variables: list[Variable] = []

    def get_name(self) -> str:
        return self._name

    def minimize(
        self,
        loss: Any,
        global_step: Variable | None = None,
        var_list: Any = None,
        *,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Operation:
        """An op that takes one step down `loss`, and then adds one to `global_step`."""
        pairs = self.compute_gradients(
            loss, var_list=var_list, **({} if grad_loss is None else {"grad_loss": grad_loss})
        )
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self, loss: Any, var_list: Any = None, *, grad_loss: Any = None
    ) -> list[tuple[Tensor | None, Variable]]:
        """Each of `var_list`, by default the trainable variables, with its gradient or None."""
        loss = ops.convert_to_tensor(loss)
        if not loss.dtype.is_floating:
            raise ValueError(f"a loss must be a float, but '{loss.name}' is {loss.dtype}")
        if var_list is None:
            var_list = loss.graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)
        variables = list(dict.fromkeys(flatten(var_list)))
        if not variables:
            raise ValueError("there are no variables to optimize")
        return list(
            zip(
                gradients(loss, variables, None if grad_loss is None else [grad_loss]),
                variables,
                strict=True,
            )
        )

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
            with graph.outermost.name_scope(None):
                self._create_slots([variable for _, variable in pairs])
            with name_scope(name, self._name) as name:
                updates = []
                for gradient, variable in pairs:
                    with name_scope(f"update_{variable.op.name}"):
                        updates.append(
                            self._apply_dense(
                                ops.convert_to_tensor(gradient, variable.dtype), variable
                            )
                        )
                with graph.control_dependencies(updates):
                    updates += self._after_updates(graph)
                    if global_step is not None:
                        updates.append(global_step.assign_add(1, read_value=False))
                return ops.group(updates, name=name)

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        """The variable that the optimizer keeps for `var` under this name, such as Adam's "m"."""
        return self._slots.get(name, {}).get(var.handle)

    def get_slot_names(self) -> list[str]:
        return sorted(self._slots)

    def variables(self) -> list[Variable]:
        """All of the optimizer's own variables, sorted by name."""
        return sorted(self._own_variables, key=lambda variable: variable.name)

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        """Make the optimizer's variables."""

    def _apply_dense(self, grad: Tensor, var: Variable) -> Any:
        """Return the op that updates one variable."""
        raise NotImplementedError

    def _after_updates(self, graph: Graph) -> list[Operation]:
        """Return the ops that end a step."""
        return []

    def _new_variable(self, value: Any, name: str) -> Variable:
        self._own_variables.append(Variable(value, trainable=False, name=name))
        return self._own_variables[-1]

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Variable:
        slots = self._slots.setdefault(slot_name, {})
        if var.handle not in slots:
            slots[var.handle] = self._new_variable(
                lambda: ops.zeros_like(var), f"{var.op.name}/{op_name}"
            )
        return slots[var.handle]


def _like(value: Any, var: Variable) -> Tensor:
    """A hyperparameter in a variable's dtype."""
    value = value() if callable(value) else value
    return (
        ops.cast(value, var.dtype)
        if isinstance(value, Symbolic)
        else ops.constant(value, var.dtype)
    )


def _flushed(average: Tensor) -> Tensor:
    """Zero for a float32 below 2**-100.

    The running average of a gradient that has died would otherwise settle among the subnormals, on
    which many CPUs are a hundred times slower. TensorFlow flushes those in every op.
    """
    if average.dtype is not dtypes.float32:
        return average
    return average * ops.cast(abs(average) >= 2.0**-100, average.dtype)


class GradientDescentOptimizer(Optimizer):
    """variable -= learning_rate * gradient."""

    def __init__(
        self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate

    def _apply_dense(self, grad: Tensor, var: Variable) -> Any:
        return var.assign_sub(grad * _like(self._learning_rate, var), read_value=False)


class MomentumOptimizer(Optimizer):
    """velocity = momentum * velocity + gradient; variable -= learning_rate * velocity."""

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate
        self._momentum = momentum
        self._use_nesterov = use_nesterov

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for var in var_list:
            self._zeros_slot(var, "momentum", self._name)

    def _apply_dense(self, grad: Tensor, var: Variable) -> Any:
        slot, momentum = self._zeros_slot(var, "momentum", self._name), _like(self._momentum, var)
        velocity = slot.assign(_flushed(slot * momentum + grad))
        direction = grad + velocity * momentum if self._use_nesterov else velocity
        return var.assign_sub(direction * _like(self._learning_rate, var), read_value=False)


class AdamOptimizer(Optimizer):
    """Adam, with the bias correction folded into the rate, and `epsilon` added after it."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate
        self._betas = beta1, beta2
        self._epsilon = epsilon
        self._powers: dict[Graph, list[Variable]] = {}
        self._factors: dict[dtypes.DType, Sequence[Tensor]] = {}  # shared by one step's updates

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        graph = var_list[0].graph
        if graph not in self._powers:
            betas = [beta() if callable(beta) else beta for beta in self._betas]
            self._powers[graph] = [
                self._new_variable(beta, f"beta{n + 1}_power") for n, beta in enumerate(betas)
            ]
        for var in var_list:
            self._zeros_slot(var, "m", self._name)
            self._zeros_slot(var, "v", self._name)
        self._factors = {}

    def _apply_dense(self, grad: Tensor, var: Variable) -> Any:
        if var.dtype not in self._factors:
            power1, power2 = (_like(power, var) for power in self._powers[var.graph])
            rate = _like(self._learning_rate, var) * ops.sqrt(1 - power2) / (1 - power1)
            self._factors[var.dtype] = (
                rate,
                *[1 - _like(beta, var) for beta in self._betas],
                _like(self._epsilon, var),
            )
        rate, share1, share2, epsilon = self._factors[var.dtype]
        m, v = (self._zeros_slot(var, slot, self._name) for slot in ("m", "v"))
        m = m.assign(_flushed(m + (grad - m) * share1))
        v = v.assign_add((ops.square(grad) - v) * share2)
        return var.assign_sub(m * rate / (ops.sqrt(v) + epsilon), read_value=False)

    def _after_updates(self, graph: Graph) -> list[Operation]:
        powers = self._powers[graph.outermost]
        return [
            power.assign(power * _like(beta, power), read_value=False)
            for power, beta in zip(powers, self._betas, strict=True)
        ]


def get_global_step(graph: Graph | None = None) -> Variable | None:
    """The graph's step counter, or None."""
    found = (graph or ops.graph_of([])).get_collection(GraphKeys.GLOBAL_STEP)
    return found[0] if found else None


def get_or_create_global_step(graph: Graph | None = None) -> Variable:
    """The graph's step counter, an int64 variable that starts at 0."""
    step = get_global_step(graph)
    if step is not None:
        return step
    with (graph or ops.graph_of([])).as_default() as graph, graph.name_scope(None):
        collections = [GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP]
        return get_variable(
            "global_step",
            [],
            dtypes.int64,
            zeros_initializer,
            trainable=False,
            collections=collections,
        )
