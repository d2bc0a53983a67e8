"""What converters share.

A converter takes the node's inputs, and by keyword the attributes that it names, with TensorFlow's
defaults, since files leave those out. Any other attribute that is set and could matter is refused.
With a `site` keyword it also gets the node and its scope. It returns values, or an op that has none.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ..._importing.refusals import unsupported
from ..._src.graph import ops
from ..._src.graph.gradients import backpropagate
from ..._src.graph.tensor import Tensor
from ..nodes import Node

if TYPE_CHECKING:
    from ..scopes import Scope


class Site(NamedTuple):
    node: Node
    scope: Scope


CONVERTERS: dict[str, Callable[[Site, Sequence[Any]], Any]] = {}
RESULTS: dict[str, Sequence[str]] = {}  # by which a function names those of an op that has several
_ConverterT = TypeVar("_ConverterT", bound=Callable[..., Any])
# They repeat what the inputs say, or choose among ways to the same result.
_HINTS = [
    "allowed_devices",
    "clear_after_read",
    "config",
    "config_proto",
    "container",
    "debug_name",
    "dtype",
    "dtypes",
    "element_dtype",
    "element_shape",
    "elem_type",
    "executor_type",
    "frame_name",
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
    "identical_element_shapes",
    "incompatible_shape_error",
    "index_type",
    "is_constant",
    "max_indices",
    "output_shapes",
    "parallel_iterations",
    "shape_type",
    "shared_name",
    "sorted",
    "stack_name",
    "swap_memory",
    "tensor_array_name",
    "use_cudnn_on_gpu",
    "use_locking",
    "use_node_name_sharing",
    "validate_indices",
    "validate_shape",
]


def _matters(attribute: str) -> bool:
    return attribute[:1].islower() and attribute not in _HINTS  # types and counts have capitals


def converts(names: str, results: str = "") -> Callable[[_ConverterT], _ConverterT]:
    def register(converter: _ConverterT) -> _ConverterT:
        parameters = inspect.signature(converter).parameters
        keywords = {name for name, x in parameters.items() if x.kind is x.KEYWORD_ONLY}

        def convert(site: Site, inputs: Sequence[Any]) -> Any:
            node = site.node
            for name in node.attrs:
                if name not in keywords and _matters(name) and node.attr(name):
                    unsupported(f"the attribute {name}")
            given = {name: node.attr(name) for name in node.attrs if name in keywords}
            return converter(*inputs, **given | ({"site": site} if "site" in keywords else {}))

        CONVERTERS.update(dict.fromkeys(names.split(), convert))
        RESULTS.update(dict.fromkeys(names.split() if results else (), results.split()))
        return converter

    return register


def plain(table: dict[str, Callable[..., Any]]) -> None:
    """Ops whose inputs are a function's leading arguments."""
    for names, function in table.items():
        converts(names)(_positional(function))


def _positional(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: function(*inputs)


def pulled_back(forward: Callable[[Tensor], Tensor], x: Any, dy: Any) -> Tensor:
    """For the ops that TensorFlow's gradients are made of: our own gradient of `forward` at x."""
    x = ops.identity(x)
    (dx,) = backpropagate([(forward(x), ops.convert_to_tensor(dy))], [x], [x])
    return ops.zeros_like(x) if dx is None else dx
