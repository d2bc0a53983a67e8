"""Activations, losses, convolution, pooling, normalisation and resizing, with their gradients' ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import headrace as hr

from ... import image, nn
from ..._importing.formulas import grouped_conv2d
from ..._importing.sizes import ints, rank, spread, wide
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ...image._resizing import Sampling, resampled, target_size
from .common import Site, converts, plain, pulled_back

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

plain(
    {
        "Elu": nn.elu,
        "EluGrad": lambda dy, y: ops.where_v2(y < 0, dy * (y + 1), dy),
        "InTopKV2": nn.in_top_k,
        "LogSoftmax": nn.log_softmax,
        "Relu": nn.relu,
        "Relu6": nn.relu6,
        "Relu6Grad": lambda dy, x: ops.where_v2((x > 0) & (x < 6), dy, 0),
        "ReluGrad": lambda dy, x: ops.where_v2(x > 0, dy, 0),
        "Selu": nn.selu,
        "SeluGrad": lambda dy, y: (
            dy * ops.where_v2(y < 0, y + _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE)
        ),
        "Softmax": nn.softmax,
        "Softplus": nn.softplus,
        "SoftplusGrad": lambda dy, x: dy * ops.sigmoid(x),
        "Softsign": nn.softsign,
        "SoftsignGrad": lambda dy, x: dy / ops.square(1 + ops.abs(x)),
    }
)


@converts("LeakyRelu")
def _leaky_relu(x: Any, *, alpha: float = 0.2) -> Tensor:
    return ops.where_v2(x > 0, x, x * alpha)


@converts("LeakyReluGrad")
def _leaky_relu_gradient(dy: Any, x: Any, *, alpha: float = 0.2) -> Tensor:
    return ops.where_v2(x > 0, dy, dy * alpha)


@converts("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def _fake_quantize(
    x: Any, low: Any, high: Any, *, num_bits: int = 8, narrow_range: bool = False
) -> Any:
    """The range is moved so that zero is exact. The gradient passes straight through, within it."""
    steps = 2**num_bits - 1 - narrow_range
    scale = ops.stop_gradient((high - low) / steps)
    below = hr.clip_by_value(
        ops.floor(0.5 - hr.divide_no_nan(ops.stop_gradient(low), scale)), 0, steps
    )
    kept = hr.clip_by_value(x, -below * scale, (steps - below) * scale)
    rounded = ops.floor(hr.divide_no_nan(kept, scale) + 0.5) * scale
    return ops.stop_gradient(rounded) + (kept - ops.stop_gradient(kept))


@converts("FakeQuantWithMinMaxArgs")
def _fake_quantize_fixed(
    x: Any, *, min: float = -6, max: float = 6, num_bits: int = 8, narrow_range: bool = False
) -> Any:
    low, high = (ops.constant(bound, x.dtype) for bound in (min, max))
    return _fake_quantize(x, low, high, num_bits=num_bits, narrow_range=narrow_range)


@converts("InTopK")
def _in_top_k(predictions: Any, targets: Any, *, k: int) -> Tensor:
    return nn.in_top_k(predictions, targets, k)


@converts("BiasAdd BiasAddV1")
def _bias_add(x: Any, bias: Any, *, data_format: str = "NHWC") -> Tensor:
    return ops.add(x, spread(bias, 1, x) if data_format == "NCHW" else bias)


@converts("BiasAddGrad")
def _bias_gradient(dy: Any, *, data_format: str = "NHWC") -> Tensor:
    if data_format == "NCHW":
        return ops.reduce_sum(dy, [0, *range(2, rank(dy))])
    if dy.dims is None:
        dy = ops.reshape(dy, [-1, ops.shape(dy)[-1]])
    return ops.reduce_sum(dy, list(range(rank(dy) - 1)))


@converts("SoftmaxCrossEntropyWithLogits", "loss backprop")
def _cross_entropy(logits: Any, labels: Any) -> list[Tensor]:
    logs = nn.log_softmax(ops.ensure_shape(logits, [None, None]))
    return [-ops.reduce_sum(labels * logs, 1), ops.exp(logs) - labels]


@converts("SparseSoftmaxCrossEntropyWithLogits", "loss backprop")
def _sparse_cross_entropy(logits: Any, labels: Any) -> list[Tensor]:
    logits = ops.ensure_shape(logits, [None, None])
    loss = nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    return [
        loss,
        nn.softmax(logits) - ops.one_hot(labels, ops.shape(logits)[1], dtype=logits.dtype),
    ]


def _padding(padding: str, explicit: Sequence[int]) -> Any:
    return [explicit[n : n + 2] for n in range(0, 8, 2)] if padding == "EXPLICIT" else padding


def _convolution(kind: str, forward: Callable[..., Tensor], suffix: str = "") -> None:
    """The op and its two gradients, which take the shape of what they are the gradient of."""

    @converts(f"{kind} {kind}BackpropInput{suffix} {kind}BackpropFilter{suffix}")
    def convert(
        x: Any,
        filters: Any,
        dy: Any = None,
        *,
        site: Site,
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
        data_format: str = "NDHWC" if suffix else "NHWC",
        dilations: Sequence[int] | None = None,
    ) -> Tensor:
        def convolve(x: Any, filters: Any) -> Tensor:
            pads = _padding(padding, explicit_paddings)
            return forward(x, filters, strides, pads, data_format=data_format, dilations=dilations)

        if "BackpropInput" in site.node.op:
            return pulled_back(lambda x: convolve(x, filters), ops.zeros(x, dy.dtype), dy)
        if "BackpropFilter" in site.node.op:
            return pulled_back(lambda w: convolve(x, w), ops.zeros(filters, dy.dtype), dy)
        return convolve(x, filters)


_convolution("Conv2D", grouped_conv2d)
_convolution("DepthwiseConv2dNative", nn.depthwise_conv2d)
_convolution("Conv3D", nn.conv3d, "V2")
_POOLS: dict[str, Callable[..., Tensor]] = {
    "AvgPool": nn.avg_pool,
    "AvgPool3D": nn.avg_pool3d,
    "MaxPool": nn.max_pool,
    "MaxPool3D": nn.max_pool3d,
}


@converts(" ".join(f"{kind} {kind}Grad" for kind in _POOLS))
def _pool(
    x: Any,
    *rest: Any,
    site: Site,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "",
) -> Tensor:
    kind = site.node.op.removesuffix("V2").removesuffix("Grad")
    layout = data_format or ("NDHWC" if "3D" in kind else "NHWC")

    def pool(x: Any) -> Tensor:
        y: Tensor = _POOLS[kind](x, ksize, strides, _padding(padding, explicit_paddings), layout)
        return y

    if not rest:
        return pool(x)
    return pulled_back(pool, ops.zeros(x, rest[0].dtype) if "Avg" in kind else x, rest[-1])


@converts("MaxPoolV2 MaxPoolGradV2")
def _given_pool(*inputs: Any, site: Site, padding: str, data_format: str = "NHWC") -> Tensor:
    ksize, strides = (ints(x, "a window") for x in inputs[-2:])
    settings: Any = {"ksize": ksize, "strides": strides, "padding": padding}
    return _pool(*inputs[:-2], site=site, data_format=data_format, **settings)


@converts("LRN LRNGrad")
def _local_response(
    *inputs: Any, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    def normalize(x: Any) -> Tensor:
        return nn.lrn(x, depth_radius, bias, alpha, beta)

    return pulled_back(normalize, inputs[1], inputs[0]) if inputs[1:] else normalize(inputs[0])


def _channels(x: Any, data_format: str) -> tuple[Tensor, list[int], Callable[[Any], Tensor]]:
    """x in full precision, the axes of its statistics, and what spreads a vector over its channels."""
    x, axis = wide(ops.ensure_shape(x, [None] * len(data_format))), data_format.index("C")
    return x, [n for n in range(len(data_format)) if n != axis], lambda v: spread(v, axis, x)


@converts(
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
)
def _batch_norm(
    given: Any,
    scale: Any,
    offset: Any,
    mean: Any,
    variance: Any,
    *,
    site: Site,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Tensor]:
    x, axes, along = _channels(given, data_format)
    reported = [mean, variance]
    if is_training:
        mean, variance = nn.moments(x, axes)
        count = ops.cast(ops.size(x) // ops.size(mean), mean.dtype)
        news, share = [mean, variance * count / ops.maximum(count - 1, 1)], exponential_avg_factor
        pairs = zip(reported, news, strict=True)
        reported = [new if share == 1 else old * (1 - share) + new * share for old, new in pairs]
    y = nn.batch_normalization(
        x, along(mean), along(variance), along(offset), along(scale), epsilon
    )
    unused = [ops.zeros([], x.dtype)] if site.node.op.endswith("3") else []
    return [ops.cast(y, given.dtype), *map(ops.identity, (*reported, mean, variance)), *unused]


@converts(
    "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3",
    "x_backprop scale_backprop offset_backprop reserve_space_4 reserve_space_5",
)
def _batch_norm_gradient(
    given: Any,
    x: Any,
    scale: Any,
    mean: Any,
    variance: Any,
    unused: Any = None,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Tensor]:
    (dy, axes, along), inverse = _channels(given, data_format), ops.rsqrt(variance + epsilon)
    normal = (wide(x) - along(mean)) * along(inverse)
    by_scale, by_offset = ops.reduce_sum(dy * normal, axes), ops.reduce_sum(dy, axes)
    if is_training:
        count = ops.cast(ops.size(dy) // ops.size(scale), dy.dtype)
        dy -= along(by_offset / count) + normal * along(by_scale / count)
    dx, nothing = ops.cast(dy * along(scale * inverse), given.dtype), ops.zeros([0], dy.dtype)
    return [dx, by_scale, by_offset, nothing, nothing]


@converts("BatchNormWithGlobalNormalization")
def _old_batch_norm(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Tensor:
    scale = scale if scale_after_normalization else None
    return nn.batch_normalization(x, mean, variance, offset, scale, variance_epsilon)


_RESIZES = {
    "ResizeArea": "area",
    "ResizeBicubic": "bicubic",
    "ResizeBilinear": "bilinear",
    "ResizeNearestNeighbor": "nearest",
}


@converts(" ".join(f"{kind} {kind}Grad" for kind in _RESIZES).replace("ResizeAreaGrad", ""))
def _resize(
    x: Any, other: Any, *, site: Site, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    kind, x = site.node.op, ops.ensure_shape(x, [None] * 4)
    how = Sampling(_RESIZES[kind.removesuffix("Grad")], half_pixel_centers, align_corners)
    if not kind.endswith("Grad"):
        return resampled(x, target_size(x, other, False), how)
    shape = ops.shape(x)
    if kind == "ResizeNearestNeighborGrad":  # it is given only the image's size
        other = ops.zeros([shape[0], other[0], other[1], shape[3]], x.dtype)
    other = ops.ensure_shape(other, [None] * 4)
    return pulled_back(lambda z: resampled(z, target_size(z, shape[1:3], False), how), other, x)


@converts("CropAndResize")
def _crop_and_resize(
    x: Any,
    boxes: Any,
    owners: Any,
    size: Any,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0,
) -> Any:
    return image.crop_and_resize(
        x, boxes, owners, size, method, extrapolation_value=extrapolation_value
    )


@converts("ExtractImagePatches")
def _patches(x: Any, *, ksizes: Any, strides: Any, rates: Any, padding: str) -> Any:
    return image.extract_patches(x, ksizes, strides, rates, padding)


@converts("NonMaxSuppressionV2 NonMaxSuppressionV3")
def _suppress(*inputs: Any) -> Any:
    return image.non_max_suppression(*inputs)
