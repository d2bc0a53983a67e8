"""Variables, writes to them, and the ops of TensorFlow's optimizers."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ..._importing.refusals import unsupported
from ..._src.graph import ops, variables
from ..._src.graph.operation import Operation
from ..._src.graph.ops.constants import emit
from ..._src.graph.ops.control import Unavailable
from ..._src.graph.ops.state import AssignVariableOp, VarHandleOp
from ..._src.graph.tensor import Tensor
from ..._src.graph.variables import Variable, _Written
from ..._src.shape import dtypes
from ..._src.shape.algebra import Dims
from ..._src.shape.dtypes import DType
from ..._src.shape.spec import Spec
from ...train._optimizers import flushed
from .common import Site, converts, plain

VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


def _variable(value: Any) -> Variable:
    if not isinstance(value, Variable):
        unsupported("something other than a variable")
    return value


def _is_left_out(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype.is_host_only


def _is_initialized(x: Any) -> Tensor:
    return ops.constant(True) if _is_left_out(x) else _variable(x).is_initialized()


plain(
    {
        "IsVariableInitialized VarIsInitializedOp": _is_initialized,
        "ReadVariableOp": lambda x: (
            ops.identity(x) if _is_left_out(x) else _variable(x).read_value()
        ),
        "ResourceGatherNd": ops.gather_nd,
    }
)


@converts(" ".join(VARIABLES))
def _declare(*, site: Site, dtype: DType | None, shape: Dims, shared_name: str = "") -> Any:
    (node, scope), importer = site, site.scope.importer
    if dtype is None or dtype.is_host_only:  # most often it holds the name of an asset's file
        kind = Unavailable("variable of strings or lists", (Spec(dtypes.string, shape),))
        return scope.graph.add_op(kind).results[0]
    if (key := shared_name or node.name) not in importer.variables:
        with importer.graph.as_default(), importer.graph.control_dependencies(None):
            dims = None if node.op == "Variable" and shape == () else shape
            handle = emit(VarHandleOp(dtype, dims, node.op != "VarHandleOp"))
        variable = importer.variables[key] = Variable._named(handle)
        if not scope.depth:
            importer.give_name(node, handle.op)
        if node in importer.stored:
            variable._start_from(importer.stored[node])
    return importer.variables[key]


def _writes(names: str) -> Callable[[Callable[..., Any]], None]:
    """Such a converter returns its writes. A reference's op gives the variable after them."""

    def register(write: Callable[..., Any]) -> None:
        def convert(target: Any, *inputs: Any, site: Site, **attributes: Any) -> Any:
            node, effects = site.node, site.scope.home.effects
            done = (
                ops.no_op() if node in effects else write(_variable(target), *inputs, **attributes)
            )
            effects[node] = True
            op = done if isinstance(done, Operation) else ops.group(done)
            return (
                op
                if node.op.startswith("Resource") or node.op.endswith("Op")
                else _Written(target, op)
            )

        own = inspect.signature(write)
        site = inspect.Parameter("site", inspect.Parameter.KEYWORD_ONLY)
        convert.__signature__ = own.replace(parameters=[*own.parameters.values(), site])  # type: ignore[attr-defined]
        converts(names)(convert)

    return register


@converts("Assign AssignVariableOp")
def _assign(target: Any, value: Any, *, site: Site) -> Any:
    if _is_left_out(target):
        return ops.constant(b"") if site.node.op == "Assign" else ops.no_op()
    (node, scope), variable = site, _variable(target)
    importer, is_repeat = scope.importer, node in scope.home.effects
    scope.home.effects[node] = True
    is_first = importer.initializers.get(node.name) == node.inputs[0].node.name
    if scope.depth or not is_first or hasattr(variable, "initializer"):
        write = ops.no_op() if is_repeat else variable.assign(value, read_value=False)
    else:
        variable.initial_value = ops.convert_to_tensor(value)
        inputs = [variable.handle, variable.initial_value]
        write = variable.initializer = scope.graph.add_op(
            AssignVariableOp(initializes=True), inputs
        )
    return _Written(variable, write) if node.op == "Assign" else write


_writes("AssignAdd AssignAddVariableOp")(lambda x, delta: x.assign_add(delta, read_value=False))
_writes("AssignSub AssignSubVariableOp")(lambda x, delta: x.assign_sub(delta, read_value=False))
_writes("ScatterAdd ResourceScatterAdd")(lambda x, at, rows: variables.scatter_add(x, at, rows))
_writes("ScatterSub ResourceScatterSub")(lambda x, at, rows: variables.scatter_sub(x, at, rows))
_writes("ScatterUpdate ResourceScatterUpdate")(
    lambda x, at, rows: variables.scatter_update(x, at, rows)
)


def _scatter(names: str, scatter: Callable[..., Any], how: str) -> None:
    _writes(f"{names} Resource{names}")(lambda x, at, rows: scatter(how, x, at, rows, None))


for _how in ("mul", "div", "min", "max"):
    _scatter(f"Scatter{_how.title()}", variables.scatter_by, _how)
for _how in ("add", "sub", "update"):
    _scatter(f"ScatterNd{_how.title()}", variables.scatter_nd_by, _how)


def _optimizer(name: str, count: int, indices: int | None = None) -> Callable[[Any], None]:
    """The formula takes the values of `count` variables first, and returns their next ones.

    The sparse op has one more input, at `indices`, which names each row of the gradient once.
    """

    def register(formula: Callable[..., Any]) -> None:
        @functools.wraps(formula)
        def dense(*inputs: Any, **attributes: Any) -> Any:
            targets = list(map(_variable, inputs[:count]))
            values = formula(*[x.read_value() for x in targets], *inputs[count:], **attributes)
            return [x.assign(y, read_value=False) for x, y in zip(targets, values, strict=True)]

        @functools.wraps(formula)
        def sparse(*given: Any, **attributes: Any) -> Any:
            inputs = list(given)
            rows, targets = inputs.pop(indices or 0), list(map(_variable, inputs[:count]))
            values = formula(*[ops.gather(x, rows) for x in targets], *inputs[count:], **attributes)
            return [
                variables.scatter_update(x, rows, y) for x, y in zip(targets, values, strict=True)
            ]

        _writes(f"Apply{name} ResourceApply{name}")(dense)
        if indices is not None:
            _writes(f"SparseApply{name} ResourceSparseApply{name}")(sparse)

    return register


@_optimizer("GradientDescent", 1)
def _descent(x: Tensor, rate: Any, grad: Any) -> Any:
    return [x - rate * grad]


@_optimizer("Momentum", 2, 4)
def _momentum(
    x: Tensor, velocity: Tensor, rate: Any, grad: Any, momentum: Any, *, use_nesterov: bool = False
) -> Any:
    velocity = flushed(velocity * momentum + grad)
    return x - rate * (grad + velocity * momentum if use_nesterov else velocity), velocity


@_optimizer("KerasMomentum", 2, 4)
def _keras_momentum(
    x: Tensor, velocity: Tensor, rate: Any, grad: Any, momentum: Any, *, use_nesterov: bool = False
) -> Any:
    velocity = flushed(velocity * momentum - rate * grad)
    return x + (velocity * momentum - rate * grad if use_nesterov else velocity), velocity


@_optimizer("Adagrad", 2, 4)
def _adagrad(x: Tensor, total: Tensor, rate: Any, grad: Any, *, update_slots: bool = True) -> Any:
    total = total + ops.square(grad) if update_slots else total
    return x - rate * grad * ops.rsqrt(total), total


@_optimizer("AdagradV2", 2, 5)
def _adagrad_with_epsilon(
    x: Tensor, total: Tensor, rate: Any, epsilon: Any, grad: Any, *, update_slots: bool = True
) -> Any:
    total = total + ops.square(grad) if update_slots else total
    return x - rate * grad / (ops.sqrt(total) + epsilon), total


@_optimizer("Adadelta", 3, 7)
def _adadelta(
    x: Tensor, grads: Tensor, steps: Tensor, rate: Any, rho: Any, epsilon: Any, grad: Any
) -> Any:
    grads = flushed(grads * rho + ops.square(grad) * (1 - rho))
    step = ops.sqrt(steps + epsilon) * ops.rsqrt(grads + epsilon) * grad
    return x - step * rate, grads, flushed(steps * rho + ops.square(step) * (1 - rho))


@_optimizer("RMSProp", 3, 8)
def _rms_prop(x: Tensor, squares: Tensor, velocity: Tensor, *settings: Any) -> Any:
    rate, rho, momentum, epsilon, grad = settings
    squares = flushed(squares + (ops.square(grad) - squares) * (1 - rho))
    velocity = flushed(velocity * momentum + grad * rate / ops.sqrt(squares + epsilon))
    return x - velocity, squares, velocity


@_optimizer("CenteredRMSProp", 4, 9)
def _centered(x: Tensor, mean: Tensor, squares: Tensor, velocity: Tensor, *settings: Any) -> Any:
    rate, rho, momentum, epsilon, grad = settings
    mean = flushed(mean + (grad - mean) * (1 - rho))
    squares = flushed(squares + (ops.square(grad) - squares) * (1 - rho))
    step = grad * rate / ops.sqrt(squares - ops.square(mean) + epsilon)
    velocity = flushed(velocity * momentum + step)
    return x - velocity, mean, squares, velocity


@_optimizer("Adam", 3)
def _adam(x: Tensor, m: Tensor, v: Tensor, *settings: Any, use_nesterov: bool = False) -> Any:
    power1, power2, rate, beta1, beta2, epsilon, grad = settings
    m, v = flushed(m + (grad - m) * (1 - beta1)), v + (ops.square(grad) - v) * (1 - beta2)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    rate = rate * ops.sqrt(1 - power2) / (1 - power1)
    return x - direction * rate / (ops.sqrt(v) + epsilon), m, v


@_optimizer("Ftrl", 3, 4)
def _ftrl(x: Tensor, total: Tensor, linear: Tensor, *settings: Any) -> Any:
    grad, rate, l1, l2, power = settings
    before, total = total**-power, total + ops.square(grad)
    linear = linear + grad - (total**-power - before) / rate * x
    x = (ops.clip_by_value(linear, -l1, l1) - linear) / (total**-power / rate + 2 * l2)
    return x, total, linear
