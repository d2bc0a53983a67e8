"""A converter for each of LiteRT's builtin ops that can be imported.

A converter takes the op's inputs, None for one that is left out, and by keyword the options that it
names. Any other that is set and could matter is refused. A fused activation is applied afterwards.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import headrace as hr

from .. import nn
from .._importing.formulas import grouped_conv2d
from .._importing.refusals import unsupported
from .._importing.sizes import integer, ints, rank, require, scalar
from .._src.graph import ops
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from ..image._resizing import Sampling, resampled, target_size
from .reading import Slot, type_of

if TYPE_CHECKING:
    from .importer import Importer


class Site(NamedTuple):
    importer: Importer
    options: Mapping[str, Any]
    results: Sequence[Slot]


CONVERTERS: dict[str, Callable[[Site, Sequence[Any]], Any]] = {}
# They take and give a quantised tensor's integers as they are.
TAKES_INTEGERS = {"ASSIGN_VARIABLE", "CAST", "IF", "READ_VARIABLE", "VAR_HANDLE", "WHILE"}
ACTIVATIONS: Sequence[Callable[[Tensor], Tensor]] = (
    lambda x: x,
    lambda x: ops.maximum(x, 0),
    lambda x: hr.clip_by_value(x, -1, 1),
    lambda x: hr.clip_by_value(x, 0, 6),
    ops.tanh,
)
_FUSED = "fused_activation_function"
# They repeat what the tensors say, or choose how integers are worked with.
_HINTS = [
    "asymmetric_quantize_inputs",
    "depth_multiplier",
    "idx_out_type",
    "in_data_type",
    "out_data_type",
    "out_type",
    "output_type",
    "pot_scale_int16",
    "quantized_bias_type",
    "validate_indices",
    "values_count",
    "num",
    "num_splits",
]
_ConverterT = TypeVar("_ConverterT", bound=Callable[..., Any])


def converts(names: str) -> Callable[[_ConverterT], _ConverterT]:
    def register(converter: _ConverterT) -> _ConverterT:
        parameters = inspect.signature(converter).parameters
        keywords = {name for name, x in parameters.items() if x.kind is x.KEYWORD_ONLY}

        def convert(site: Site, inputs: Sequence[Any]) -> Any:
            for name, value in site.options.items():
                if value and name not in (*keywords, *_HINTS, _FUSED):
                    unsupported(f"the option {name}")
            given = {k: x for k, x in {**site.options, "site": site}.items() if k in keywords}
            y = converter(*inputs, **given)
            return y if _FUSED in keywords else ACTIVATIONS[site.options.get(_FUSED, 0)](y)

        CONVERTERS.update(dict.fromkeys(names.split(), convert))
        return converter

    return register


def _plain(names: str, function: Callable[..., Any]) -> None:
    converts(names)(lambda *inputs: function(*inputs))


for _name in [
    "ABS",
    "ADD",
    "ATAN2",
    "BATCH_TO_SPACE_ND",
    "BROADCAST_TO",
    "CEIL",
    "COS",
    "EQUAL",
    "EXP",
    "FILL",
    "FLOOR",
    "GATHER_ND",
    "GREATER",
    "GREATER_EQUAL",
    "LESS",
    "LESS_EQUAL",
    "LOG",
    "LOGICAL_AND",
    "LOGICAL_NOT",
    "LOGICAL_OR",
    "MATRIX_DIAG",
    "MAXIMUM",
    "MINIMUM",
    "NOT_EQUAL",
    "PAD",
    "POW",
    "RANGE",
    "RANK",
    "ROUND",
    "RSQRT",
    "SCATTER_ND",
    "SEGMENT_SUM",
    "SIGN",
    "SIN",
    "SLICE",
    "SPACE_TO_BATCH_ND",
    "SQRT",
    "SQUARE",
    "SQUARED_DIFFERENCE",
    "TANH",
    "TILE",
    "UNSORTED_SEGMENT_MAX",
    "UNSORTED_SEGMENT_MIN",
    "UNSORTED_SEGMENT_PROD",
    "UNSORTED_SEGMENT_SUM",
    "WHERE",
    "ZEROS_LIKE",
]:
    _plain(_name, getattr(hr, _name.lower()))
_FORMULAS: dict[str, Callable[..., Any]] = {
    "ADD_N": lambda *xs: ops.add_n(list(xs)),
    "BITWISE_XOR": hr.bitwise.bitwise_xor,
    "BROADCAST_ARGS": hr.broadcast_dynamic_shape,
    "DEQUANTIZE QUANTIZE": lambda x: ops.cast(x, dtypes.float32),
    "DIV": lambda a, b: a / b if a.dtype.is_floating else hr.truncatediv(a, b),
    "ELU": nn.elu,
    "EMBEDDING_LOOKUP": lambda ids, table: ops.gather(table, ids),
    "EXPAND_DIMS": lambda x, axis: ops.expand_dims(x, integer(axis, "an axis")),
    "FLOOR_DIV": ops.floordiv,
    "FLOOR_MOD": ops.floormod,
    "HARD_SWISH": lambda x: x * nn.relu6(x + 3) / 6,
    "L2_NORMALIZATION": lambda x: x / ops.maximum(ops.sqrt(ops.reduce_sum(x * x, -1, True)), 1e-6),
    "LOGISTIC": ops.sigmoid,
    "LOG_SOFTMAX": nn.log_softmax,
    "MUL": ops.multiply,
    "NEG": ops.negative,
    "PADV2": lambda x, margins, value: ops.pad(x, margins, constant_values=scalar(value)),
    "PRELU": lambda x, slope: ops.where_v2(x >= 0, x, x * slope),
    "RELU": ACTIVATIONS[1],
    "RELU6": ACTIVATIONS[3],
    "RELU_0_TO_1": lambda x: hr.clip_by_value(x, 0, 1),
    "RELU_N1_TO_1": ACTIVATIONS[2],
    "REVERSE_V2": lambda x, axes: ops.reverse(x, ints(axes, "an axis")),
    "RIGHT_SHIFT": hr.bitwise.right_shift,
    "SELECT": ops.where,
    "SELECT_V2": ops.where_v2,
    "SUB": ops.subtract,
    "TOPK_V2": lambda x, k: list(nn.top_k(x, scalar(k))),
    "TRANSPOSE": lambda x, order: ops.transpose(x, ints(order, "an order")),
}
for _name, _formula in _FORMULAS.items():
    _plain(_name, _formula)


def _reduction(name: str, reduce: Callable[..., Tensor]) -> None:
    @converts(name)
    def convert(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
        return reduce(x, sorted({n % max(rank(x), 1) for n in ints(axes, "an axis")}), keep_dims)


for _name in ("MEAN", "SUM", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"):
    _reduction(_name, getattr(ops, f"reduce_{_name.removeprefix('REDUCE_').lower()}"))


def _typed(name: str, function: Callable[..., Any]) -> None:
    """The function also takes the dtype of the op's last result."""

    @converts(name)
    def convert(*inputs: Tensor, site: Site) -> Any:
        return function(*inputs, type_of(site.results[-1].code))


_typed("ARG_MAX", lambda x, axis, dtype: ops.argmax(x, integer(axis, "an axis"), output_type=dtype))
_typed("ARG_MIN", lambda x, axis, dtype: ops.argmin(x, integer(axis, "an axis"), output_type=dtype))
_typed("CAST", ops.cast)
_typed("SHAPE", lambda x, dtype: ops.shape(x, out_type=dtype))
_typed("UNIQUE", lambda x, dtype: list(ops.unique(x, dtype)))


@converts("SOFTMAX")
def _softmax(x: Tensor, *, beta: float = 1) -> Tensor:
    return nn.softmax(x if beta == 1 else x * beta)


@converts("LEAKY_RELU")
def _leaky_relu(x: Tensor, *, alpha: float = 0) -> Tensor:
    return ops.where_v2(x > 0, x, x * alpha)


@converts("GELU")
def _gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return nn.gelu(x, approximate)


@converts("CUMSUM")
def _cumsum(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return ops.cumsum(x, integer(axis, "an axis"), exclusive, reverse)


@converts("RESHAPE")
def _reshape(x: Tensor, shape: Tensor | None = None, *, new_shape: Sequence[int] = ()) -> Tensor:
    if shape is not None and shape.spec.rank == 1:
        return ops.reshape(x, shape)
    return ops.reshape(
        x, [] if list(new_shape) == [0] else new_shape
    )  # an old way to write a scalar


@converts("SQUEEZE")
def _squeeze(x: Tensor, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    return ops.squeeze(x, squeeze_dims or None)


@converts("CONCATENATION")
def _concat(*xs: Tensor, axis: int = 0) -> Tensor:
    return ops.concat(list(xs), axis)


@converts("PACK")
def _stack(*xs: Tensor, axis: int = 0) -> Tensor:
    return ops.stack(list(xs), axis)


@converts("UNPACK")
def _unstack(x: Tensor, *, site: Site, axis: int = 0) -> list[Tensor]:
    return ops.unstack(x, len(site.results), axis)


@converts("SPLIT")
def _split(axis: Tensor, x: Tensor, *, site: Site) -> list[Tensor]:
    return ops.split(x, len(site.results), integer(axis, "an axis"))


@converts("SPLIT_V")
def _split_by_sizes(x: Tensor, sizes: Tensor, axis: Tensor, *, site: Site) -> list[Tensor]:
    return ops.split(x, sizes, integer(axis, "an axis"), num=len(site.results))


@converts("GATHER")
def _gather(x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    return ops.gather(x, indices, axis=axis, batch_dims=batch_dims)


@converts("ONE_HOT")
def _one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = 0) -> Tensor:
    return ops.one_hot(indices, scalar(depth), scalar(on), scalar(off), axis)


@converts("MIRROR_PAD")
def _mirror_pad(x: Tensor, margins: Tensor, *, mode: int = 0) -> Tensor:
    return ops.pad(x, margins, ("REFLECT", "SYMMETRIC")[mode])


@converts("REVERSE_SEQUENCE")
def _reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    return ops.reverse_sequence(x, lengths, seq_dim, batch_dim)


@converts("STRIDED_SLICE")
def _strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Any:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return hr.strided_slice(x, begin, begin + end if offset else end, strides, *masks)


@converts("DYNAMIC_UPDATE_SLICE")
def _update_slice(x: Tensor, update: Tensor, corner: Tensor) -> Tensor:
    room = ops.shape(x) - ops.shape(update)
    before = hr.clip_by_value(ops.cast(corner, dtypes.int32), 0, room)
    y, is_inside = update, ops.ones_like(update, dtypes.bool_)
    for axis in range(rank(x)):  # by gathers, since the corner is data
        places = ops.range(ops.shape(x)[axis]) - before[axis]
        nearest = hr.clip_by_value(places, 0, ops.shape(update)[axis] - 1)
        fits = ops.equal(places, nearest)[(..., *[None] * (rank(x) - 1 - axis))]
        y, is_inside = (
            ops.gather(y, nearest, axis=axis),
            ops.gather(is_inside, nearest, axis=axis) & fits,
        )
    return ops.where_v2(is_inside, y, x)


@converts("DEPTH_TO_SPACE")
def _depth_to_space(x: Tensor, *, block_size: int) -> Tensor:
    return nn.depth_to_space(x, block_size)


@converts("SPACE_TO_DEPTH")
def _space_to_depth(x: Tensor, *, block_size: int) -> Any:
    return hr.space_to_depth(x, block_size)


def _resizing(name: str, method: str) -> None:
    @converts(name)
    def convert(
        x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Tensor:
        how = Sampling(method, half_pixel_centers, align_corners)
        return resampled(x, target_size(x, size, False), how)


_resizing("RESIZE_BILINEAR", "bilinear")
_resizing("RESIZE_NEAREST_NEIGHBOR", "nearest")


@converts("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(x: Tensor, *, radius: int, bias: float, alpha: float, beta: float) -> Tensor:
    return nn.lrn(x, radius, bias, alpha, beta)


@converts("BATCH_MATMUL")
def _batch_matmul(a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return ops.matmul(a, b, adj_x, adj_y)


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias


@converts("FULLY_CONNECTED")
def _dense(x: Tensor, weights: Tensor, bias: Any = None, *, keep_num_dims: bool = False) -> Tensor:
    rows = x if keep_num_dims and rank(x) > 1 else ops.reshape(x, [-1, ops.shape(weights)[1]])
    y = biased(ops.matmul(rows, weights, transpose_b=True), bias)
    return y[0] if keep_num_dims and rank(x) == 1 else y


_PADDINGS = ("SAME", "VALID")


def _convolution(name: str, convolve: Callable[..., Tensor]) -> None:
    @converts(name)
    def convert(
        x: Tensor,
        filters: Tensor,
        bias: Any = None,
        *,
        padding: int,
        stride_h: int,
        stride_w: int,
        dilation_h_factor: int = 1,
        dilation_w_factor: int = 1,
    ) -> Tensor:
        strides, dilations = [1, stride_h, stride_w, 1], [dilation_h_factor, dilation_w_factor]
        return biased(convolve(x, filters, strides, _PADDINGS[padding], dilations=dilations), bias)


def _whole(x: Tensor, filters: Tensor, *settings: Any, **more: Any) -> Tensor:
    return grouped_conv2d(x, ops.transpose(filters, [1, 2, 3, 0]), *settings, **more)


def _depthwise(x: Tensor, filters: Tensor, *settings: Any, **more: Any) -> Tensor:
    _, height, width, _ = filters.spec.sizes
    channels = require((x.dims or (None,) * 4)[3], "a number of channels", x)
    return nn.depthwise_conv2d(
        x, ops.reshape(filters, [height, width, channels, -1]), *settings, **more
    )


_convolution("CONV_2D", _whole)
_convolution("DEPTHWISE_CONV_2D", _depthwise)


@converts("TRANSPOSE_CONV")
def _transposed(
    shape: Tensor,
    filters: Tensor,
    x: Tensor,
    bias: Any = None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
) -> Tensor:
    filters, shape = (
        ops.transpose(filters, [1, 2, 0, 3]),
        ops.concat([ops.shape(x)[:1], shape[1:]], 0),
    )
    return biased(
        nn.conv2d_transpose(x, filters, shape, [stride_h, stride_w], _PADDINGS[padding]), bias
    )


@converts("CONV_3D")
def _volumes(
    x: Tensor,
    filters: Tensor,
    bias: Any = None,
    *,
    padding: int,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int = 1,
    dilation_h_factor: int = 1,
    dilation_w_factor: int = 1,
) -> Tensor:
    strides = [1, stride_d, stride_h, stride_w, 1]
    dilations = [1, dilation_d_factor, dilation_h_factor, dilation_w_factor, 1]
    return biased(nn.conv3d(x, filters, strides, _PADDINGS[padding], dilations=dilations), bias)


def _pooling(name: str, pool: Callable[..., Tensor]) -> None:
    @converts(name)
    def convert(
        x: Tensor,
        *,
        padding: int,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
    ) -> Tensor:
        return pool(x, [filter_height, filter_width], [stride_h, stride_w], _PADDINGS[padding])


_pooling("AVERAGE_POOL_2D", nn.avg_pool)
_pooling("MAX_POOL_2D", nn.max_pool)
_pooling("L2_POOL_2D", lambda x, *settings: ops.sqrt(nn.avg_pool(x * x, *settings)))
