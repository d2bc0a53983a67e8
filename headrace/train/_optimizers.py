"""The optimizers, by TensorFlow's formulas. A hyperparameter may be a tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._src.graph import ops
from .._src.graph.operation import Operation
from .._src.graph.ops.pointwise import FLUSH
from .._src.graph.slices import IndexedSlices
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable, scatter_sub, scatter_update
from .._src.shape import dtypes
from ._optimizer import Optimizer, wide

Slots = dict[str, Tensor]


def flushed(average: Tensor) -> Tensor:
    """Zero for a float32 below 2**-100.

    The running average of a gradient that has died would otherwise settle among the subnormals, on
    which many CPUs are a hundred times slower. TensorFlow flushes those in every op.
    """
    return FLUSH(average) if average.dtype is dtypes.float32 else average


def _filled_like(var: Variable, value: float) -> Tensor:
    return ops.fill(ops.shape(var), wide(value, var))


class _Formula(Optimizer):
    """One formula serves a whole variable, or only the rows looked up. Slots of halves are float32."""

    def __init__(
        self, learning_rate: Any, use_locking: bool, name: str, slots: Mapping[str, float]
    ) -> None:
        """`slots` gives each one's first value."""
        super().__init__(use_locking, name)
        self._learning_rate, self._first_values = learning_rate, slots

    def _step(self, var: Variable, grad: Tensor, slots: Slots) -> Tensor:
        """Replace the values in `slots` by their next ones, and return what to take from the variable."""
        raise NotImplementedError

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for var in var_list:
            if var.dtype.is_complex and self._first_values.keys() - {"momentum"}:
                raise TypeError(
                    f"{type(self).__name__} squares gradients, so it cannot train the complex "
                    f"'{var.name}'; keep its two parts as real variables"
                )
            for name, value in self._first_values.items():
                start = functools.partial(_filled_like, var, value)
                self._get_or_make_slot(var, start, name, self._name)

    def _own_slots(self, var: Variable) -> dict[str, Variable]:
        return {name: self._slots[name][var.handle] for name in self._first_values}

    def _apply_dense(self, grad: Tensor, var: Variable) -> Any:
        variables = self._own_slots(var)
        slots = {name: slot.read_value() for name, slot in variables.items()}
        change = ops.cast(self._step(var, wide(grad, var), slots), var.dtype)
        writes = [slot.assign(slots[name], read_value=False) for name, slot in variables.items()]
        return ops.group(writes, var.assign_sub(change, read_value=False))

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Any:
        """Each repeat of a row gets the whole gradient, and so writes the same values."""
        rows, totals = grad.with_values(wide(grad.values, var)).merged(var)
        variables = self._own_slots(var)
        slots = {name: ops.gather(slot, rows) for name, slot in variables.items()}
        after = ops.gather(var, rows) - ops.cast(self._step(var, totals, slots), var.dtype)
        writes = [scatter_update(slot, rows, slots[name]) for name, slot in variables.items()]
        return ops.group(writes, scatter_update(var, rows, after))


class GradientDescentOptimizer(_Formula):
    """variable -= learning_rate * gradient."""

    def __init__(
        self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        super().__init__(learning_rate, use_locking, name, {})

    def _step(self, var: Variable, grad: Tensor, slots: Slots) -> Tensor:
        return grad * wide(self._learning_rate, var)

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Any:
        change = self._step(var, wide(grad.values, var), {})
        return scatter_sub(var, grad.indices, ops.cast(change, var.dtype))


class MomentumOptimizer(_Formula):
    """velocity = momentum * velocity + gradient; variable -= learning_rate * velocity."""

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(learning_rate, use_locking, name, {"momentum": 0})
        self._momentum, self._use_nesterov = momentum, use_nesterov

    def _step(self, var: Variable, grad: Tensor, slots: Slots) -> Tensor:
        momentum = wide(self._momentum, var)
        velocity = slots["momentum"] = flushed(slots["momentum"] * momentum + grad)
        direction = grad + velocity * momentum if self._use_nesterov else velocity
        return direction * wide(self._learning_rate, var)


class AdagradOptimizer(_Formula):
    """Divides each gradient by the root of the sum of its squares so far."""

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        if initial_accumulator_value <= 0:
            raise ValueError(
                f"initial_accumulator_value must be positive, not {initial_accumulator_value}"
            )
        super().__init__(
            learning_rate, use_locking, name, {"accumulator": initial_accumulator_value}
        )

    def _step(self, var: Variable, grad: Tensor, slots: Slots) -> Tensor:
        slots["accumulator"] += ops.square(grad)
        return grad * wide(self._learning_rate, var) * ops.rsqrt(slots["accumulator"])


class AdadeltaOptimizer(_Formula):
    """Scales each gradient by the ratio of recent steps to recent gradients (Zeiler, 2012)."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        super().__init__(learning_rate, use_locking, name, {"accum": 0, "accum_update": 0})
        self._rho, self._epsilon = rho, epsilon

    def _step(self, var: Variable, grad: Tensor, slots: Slots) -> Tensor:
        rho, epsilon = wide(self._rho, var), wide(self._epsilon, var)
        slots["accum"] = flushed(slots["accum"] * rho + ops.square(grad) * (1 - rho))
        step = (
            ops.sqrt(slots["accum_update"] + epsilon) * ops.rsqrt(slots["accum"] + epsilon) * grad
        )
        slots["accum_update"] = flushed(slots["accum_update"] * rho + ops.square(step) * (1 - rho))
        return step * wide(self._learning_rate, var)


class RMSPropOptimizer(_Formula):
    """Divides each gradient by the root of its running mean square, which starts at one."""

    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        slots = {"rms": 1, **({"mg": 0} if centered else {}), "momentum": 0}
        super().__init__(learning_rate, use_locking, name, slots)
        self._decay, self._momentum, self._epsilon = decay, momentum, epsilon

    def _step(self, var: Variable, grad: Tensor, slots: Slots) -> Tensor:
        share = 1 - wide(self._decay, var)
        spread = slots["rms"] = flushed(slots["rms"] + (ops.square(grad) - slots["rms"]) * share)
        if "mg" in slots:
            slots["mg"] = flushed(slots["mg"] + (grad - slots["mg"]) * share)
            spread -= ops.square(slots["mg"])
        step = grad * wide(self._learning_rate, var) / ops.sqrt(spread + wide(self._epsilon, var))
        slots["momentum"] = flushed(slots["momentum"] * wide(self._momentum, var) + step)
        return slots["momentum"]


class AdamOptimizer(_Formula):
    """Adam, with the bias correction folded into the rate, and `epsilon` added after it.

    Its averages move every row of an embedding, looked up or not.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        super().__init__(learning_rate, use_locking, name, {"m": 0, "v": 0})
        self._lr, self._epsilon = learning_rate, epsilon
        self._betas = {"beta1_power": beta1, "beta2_power": beta2}
        self._factors: dict[dtypes.DType, Sequence[Tensor]] = {}  # shared by one step's updates

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for name, beta in self._betas.items():
            self._create_non_slot_variable(beta() if callable(beta) else beta, name, var_list[0])
        super()._create_slots(var_list)
        self._factors = {}

    def _get_beta_accumulators(self) -> list[Variable]:
        return [self._get_non_slot_variable(name, ops.graph_of([])) for name in self._betas]

    def _step(self, var: Variable, grad: Tensor, slots: Slots) -> Tensor:
        if var.dtype not in self._factors:
            power1, power2 = (wide(power, var) for power in self._get_beta_accumulators())
            rate = wide(self._learning_rate, var) * ops.sqrt(1 - power2) / (1 - power1)
            shares = [1 - wide(beta, var) for beta in self._betas.values()]
            self._factors[var.dtype] = rate, *shares, wide(self._epsilon, var)
        rate, share1, share2, epsilon = self._factors[var.dtype][:4]
        slots["m"] = flushed(slots["m"] + (grad - slots["m"]) * share1)
        slots["v"] += (ops.square(grad) - slots["v"]) * share2
        return slots["m"] * rate / (ops.sqrt(slots["v"]) + epsilon)

    _apply_sparse_duplicate_indices = Optimizer._apply_sparse_duplicate_indices

    def _finish(self, update_ops: list[Any], name_scope: str) -> Operation:
        with ops.graph_of([]).control_dependencies(update_ops):
            advances = [
                power.assign(power * wide(beta, power), read_value=False)
                for power, beta in zip(
                    self._get_beta_accumulators(), self._betas.values(), strict=True
                )
            ]
        return ops.group(update_ops, advances, name=name_scope)


class AdamWOptimizer(AdamOptimizer):
    """Adam, and `variable -= weight_decay * variable`. As in TensorFlow, the rate does not scale that.

    `minimize` and `apply_gradients` take a `decay_var_list`. An embedding decays where it is looked up.
    """

    def __init__(
        self,
        weight_decay: Any,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "AdamW",
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, use_locking, name)
        self._weight_decay = weight_decay
        self._decayed: set[Variable] | None = None

    def minimize(self, *args: Any, decay_var_list: Any = None, **kwargs: Any) -> Operation:
        return self._decaying(decay_var_list, super().minimize, *args, **kwargs)

    def apply_gradients(self, *args: Any, decay_var_list: Any = None, **kwargs: Any) -> Operation:
        return self._decaying(decay_var_list, super().apply_gradients, *args, **kwargs)

    def _decaying(
        self, variables: Any, build: Callable[..., Operation], *args: Any, **kwargs: Any
    ) -> Operation:
        before, self._decayed = (
            self._decayed,
            self._decayed if variables is None else set(variables),
        )
        try:
            return build(*args, **kwargs)
        finally:
            self._decayed = before

    def _update(self, gradient: Any, variable: Variable) -> Any:
        if self._decayed is not None and variable not in self._decayed:
            return super()._update(gradient, variable)
        share = ops.cast(wide(self._weight_decay, variable), variable.dtype)
        if isinstance(gradient, IndexedSlices):
            rows = ops.gather(variable, gradient.indices)
            decay = scatter_update(variable, gradient.indices, rows - share * rows)
        else:
            decay = variable.assign_sub(share * variable)
        with ops.graph_of([]).control_dependencies([decay]):
            return super()._update(gradient, variable)


def _precise(value: Any) -> Tensor:
    value = value() if callable(value) else value
    is_tensor = hasattr(value, "as_tensor")
    return ops.cast(value, dtypes.float64) if is_tensor else ops.constant(value, dtypes.float64)


class TorchAdamWOptimizer(AdamWOptimizer):
    """`torch.optim.AdamW`, with its defaults. With no `weight_decay` it is `torch.optim.Adam`.

    The rate scales the decay, `epsilon` is added after the bias correction, and every row of an
    embedding decays. `minimize` and `apply_gradients` take a `decay_var_list`.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        weight_decay: Any = 0.01,
        use_locking: bool = False,
        name: str = "AdamW",
    ) -> None:
        super().__init__(weight_decay, learning_rate, beta1, beta2, epsilon, use_locking, name)

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        # As in PyTorch, what all updates share is float64: 1 - 0.999 has four digits in float32.
        for name, beta in self._betas.items():
            self._create_non_slot_variable(functools.partial(_precise, beta), name, var_list[0])
        super()._create_slots(var_list)

    def _update(self, gradient: Any, variable: Variable) -> Any:
        return Optimizer._update(self, gradient, variable)  # the decay is part of `_step`

    def _step(self, var: Variable, grad: Tensor, slots: Slots) -> Tensor:
        if var.dtype not in self._factors:
            power1, power2 = self._get_beta_accumulators()
            rate, root = _precise(self._learning_rate), ops.sqrt(1 - power2)
            factors = (
                rate * root / (1 - power1),
                *[1 - _precise(beta) for beta in self._betas.values()],
                _precise(self._epsilon) * root,
                _precise(self._weight_decay) * rate,
            )
            self._factors[var.dtype] = [wide(factor, var) for factor in factors]
        change = super()._step(var, grad, slots)
        if self._decayed is not None and var not in self._decayed:
            return change
        return change + wide(var, var) * self._factors[var.dtype][-1]
