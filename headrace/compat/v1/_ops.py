"""Ops and spellings of ops that TensorFlow 2 dropped."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import headrace as hr

from ..._ops import incomplete, maths, segments
from ..._ops.common import as_integers, checked, index_type, scoped
from ..._sparse.conversions import at_ids, is_among
from ..._sparse.entries import numbers
from ..._src.graph import variables
from ..._src.graph.ops.complex_numbers import not_complex
from ..._src.graph.ops.constants import either, emit, tensors
from ..._src.graph.ops.images import _sliding, _window
from ..._src.graph.ops.views import known_rank
from ..._src.graph.ops.windows import Windows
from ...nn._convolutions import transposed
from ...nn._layouts import Layout


def _scatter(how: str, at_tuples: bool = False) -> Callable[..., Any]:
    def scatter(
        ref: Any, indices: Any, updates: Any, use_locking: Any = None, name: str | None = None
    ) -> Any:
        return (variables.scatter_nd_by if at_tuples else variables.scatter_by)(
            how, ref, indices, updates, name
        )

    return scatter


def batch_scatter_update(
    ref: Any, indices: Any, updates: Any, use_locking: Any = None, name: str | None = None
) -> Any:
    """`scatter_update` along the last axis of `indices`, whose other axes are a batch."""
    indices = as_integers(indices, hr.int64)
    grid = [hr.range(n) for n in hr.unstack(hr.shape(indices, out_type=hr.int64))]
    places = hr.stack([*hr.meshgrid(*grid, indexing="ij")[:-1], indices], -1)
    return variables.scatter_nd_by("update", ref, places, updates, name)


def batch_gather(params: Any, indices: Any, name: str | None = None) -> hr.Tensor:
    return hr.gather(params, indices, name=name, batch_dims=-1)


def is_variable_initialized(variable: hr.Variable) -> hr.Tensor:
    return variable.is_initialized()


def assert_variables_initialized(var_list: Any = None) -> hr.Operation | None:
    """An op that raises FailedPreconditionError unless they all have values."""
    var_list = hr.global_variables() + hr.local_variables() if var_list is None else var_list
    return hr.group([hr.reduce_any(hr.cast(x, hr.bool)) for x in var_list]) if var_list else None


class ListDiff(NamedTuple):
    out: hr.Tensor
    idx: hr.Tensor


@scoped
def setdiff1d(x: Any, y: Any, index_dtype: Any = hr.int32, name: str | None = None) -> ListDiff:
    """The elements of the vector x that y lacks, and their positions."""
    x = hr.convert_to_tensor(x)
    places = hr.where(~is_among(x, hr.convert_to_tensor(y, x.dtype)))[:, 0]
    return ListDiff(hr.gather(x, places), hr.cast(places, index_type(index_dtype)))


@scoped
def sparse_to_dense(
    sparse_indices: Any,
    output_shape: Any,
    sparse_values: Any,
    default_value: Any = 0,
    validate_indices: bool = True,
    name: str | None = None,
) -> hr.Tensor:
    """`default_value`, but for the values, or one value, at the indices."""
    sizes = as_integers(output_shape, hr.int64)
    indices = hr.reshape(as_integers(sparse_indices, hr.int64), [-1, hr.size(sizes)])
    if validate_indices:
        positions = numbers(indices, sizes)
        indices = checked(
            indices, positions[:-1] < positions[1:], "the indices are out of order, or repeated"
        )
    values = hr.broadcast_to(sparse_values, hr.shape(indices)[:1])
    return hr.sparse.to_dense(hr.SparseTensor(indices, values, sizes), default_value)


@scoped
def sparse_merge(
    sp_ids: Any,
    sp_values: Any,
    vocab_size: Any,
    name: str | None = None,
    already_sorted: bool = False,
) -> hr.SparseTensor:
    """Each value at its id, along a last axis of `vocab_size`."""
    ids, values = hr.SparseTensor.from_value(sp_ids), hr.SparseTensor.from_value(sp_values).values
    merged = at_ids(ids, values, vocab_size)
    return merged if already_sorted else hr.sparse.reorder(merged)


def _sparse_result(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(reduce, output_is_sparse=True)


def conv2d_backprop_input(
    input_sizes: Any,
    filter: Any = None,
    out_backprop: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
    filters: Any = None,
) -> hr.Tensor:
    weights = either("filters", filters, "filter", filter)
    return hr.nn.conv2d_transpose(
        out_backprop, weights, input_sizes, strides, padding, data_format, name, dilations=dilations
    )


@scoped
def conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> hr.Tensor:
    return transposed(
        lambda w: hr.nn.conv2d(input, w, strides, padding, True, data_format, dilations),
        filter_sizes,
        hr.convert_to_tensor(out_backprop),
    )


@scoped
def conv3d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> hr.Tensor:
    return transposed(
        lambda w: hr.nn.conv3d(input, w, strides, padding, data_format, dilations),
        filter_sizes,
        hr.convert_to_tensor(out_backprop),
    )


def depthwise_conv2d_native(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> hr.Tensor:
    return hr.nn.depthwise_conv2d(input, filter, strides, padding, dilations, name, data_format)


def _of_any_rank(kind: str) -> Callable[..., hr.Tensor]:
    def pool(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: str | None = None,
        name: str | None = None,
    ) -> hr.Tensor:
        x = hr.convert_to_tensor(input)
        rank = len(data_format) - 2 if data_format else known_rank(x, "pooling") - 2
        Layout.of(rank, data_format)
        function = getattr(hr.nn, f"{kind}_pool{'' if rank == 2 else f'{rank}d'}")
        y: hr.Tensor = function(
            x, ksize, strides, padding, data_format or f"N{'DHW'[-rank:]}C", name
        )
        return y

    return pool


@scoped
def extract_image_patches(
    images: Any,
    ksizes: Any = None,
    strides: Any = None,
    rates: Any = None,
    padding: Any = None,
    name: str | None = None,
    sizes: Any = None,
) -> hr.Tensor:
    """Each window of NHWC images, with its rows, columns and channels on the last axis."""
    x = hr.convert_to_tensor(images)
    windows = Windows(
        _window(either("sizes", sizes, "ksizes", ksizes), "NHWC"),
        _sliding(strides, padding, rates, "NHWC"),
    )
    patches = emit(windows, x, hr.zeros([], x.dtype))
    *outer, taps, channels = hr.unstack(hr.shape(patches))
    return hr.reshape(patches, [*outer, taps * channels])


@scoped
def accumulate_n(
    inputs: Any, shape: Any = None, tensor_dtype: Any = None, name: str | None = None
) -> hr.Tensor:
    return hr.ensure_shape(hr.convert_to_tensor(hr.add_n(inputs), tensor_dtype), shape)


def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """`IndexedSlices` stay so."""
    hr.convert_to_tensor(scalar).shape.assert_has_rank(0)
    if isinstance(x, hr.IndexedSlices):
        return x.with_values(hr.multiply(scalar, x.values, name))
    return hr.multiply(scalar, x, name)


@scoped
def clip_by_average_norm(t: Any, clip_norm: Any, name: str | None = None) -> hr.Tensor:
    x = hr.convert_to_tensor(t)
    clipped: hr.Tensor = hr.clip_by_norm(x, clip_norm * hr.cast(hr.size(x), x.dtype))
    return clipped


@scoped
def cross(a: Any, b: Any, name: str | None = None) -> hr.Tensor:
    """The cross products of vectors of three along the last axis."""
    (x, y, z), (u, v, w) = (hr.unstack(vector, 3, -1) for vector in tensors(a, b))
    return hr.stack([y * w - z * v, z * u - x * w, x * v - y * u], -1)


def sparse_matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> hr.Tensor:
    """The float32 product of dense matrices. That they have many zeros is a hint."""
    a, b = (hr.to_float(not_complex(x, "sparse_matmul")) for x in (a, b))
    return hr.matmul(a, b, transpose_a, transpose_b, name=name)


def relu_layer(x: Any, weights: Any, biases: Any, name: str | None = None) -> hr.Tensor:
    return hr.nn.relu(hr.nn.xw_plus_b(x, weights, biases), name)


class LinearOperatorLowerTriangular:
    """The lower triangle of a batch of square matrices. The `is_` arguments are unchecked promises."""

    def __init__(
        self,
        tril: Any,
        is_non_singular: bool | None = None,
        is_self_adjoint: bool | None = None,
        is_positive_definite: bool | None = None,
        is_square: bool | None = None,
        name: str = "LinearOperatorLowerTriangular",
    ) -> None:
        self._tril, self.name = hr.convert_to_tensor(tril), name
        self.dtype, self.shape = self._tril.dtype, self._tril.shape
        self.is_non_singular = True if is_positive_definite else is_non_singular
        self.is_self_adjoint, self.is_positive_definite = is_self_adjoint, is_positive_definite
        self.is_square = True
        if is_square is False or (self.shape.rank is not None and self.shape.rank < 2):
            raise ValueError(
                f"a triangular operator is of square matrices, but got {self._tril.spec}"
            )

    def to_dense(self, name: str = "to_dense") -> hr.Tensor:
        return hr.matrix_band_part(self._tril, -1, 0, name)

    def diag_part(self, name: str = "diag_part") -> hr.Tensor:
        return hr.matrix_diag_part(self._tril, name)

    def matmul(
        self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul"
    ) -> hr.Tensor:
        return hr.matmul(self.to_dense(), x, adjoint, adjoint_arg, name=name)


def _from(module: Any, names: str, prefix: str = "") -> dict[str, Any]:
    return {prefix + name: getattr(module, name) for name in names.split()}


# What each of compat's namespaces takes from here.
SPARSE = {
    "merge": sparse_merge,
    "reduce_sum_sparse": _sparse_result(hr.sparse.reduce_sum),
    "reduce_max_sparse": _sparse_result(hr.sparse.reduce_max),
}
DEBUGGING = {
    **_from(hr.debugging, " ".join(hr.debugging.__all__)),
    **_from(hr, "is_finite is_inf is_nan is_non_decreasing is_strictly_increasing"),
}
TOP = {
    **{
        name: x
        for name, x in DEBUGGING.items()
        if name not in ("assert_shapes", "assert_all_finite")
    },
    **{f"sparse_{name}": function for name, function in SPARSE.items()},
    **_from(
        hr.sparse,
        """add concat fill_empty_rows mask maximum minimum reduce_max reorder reset_shape reshape
        segment_mean segment_sqrt_n segment_sum slice softmax split to_indicator transpose""",
        "sparse_",
    ),
    **{f"scatter_{how}": _scatter(how) for how in ("mul", "div", "min", "max")},
    **{f"scatter_nd_{how}": _scatter(how, True) for how in ("update", "add", "sub")},
    "assert_variables_initialized": assert_variables_initialized,
    "batch_gather": batch_gather,
    "batch_scatter_update": batch_scatter_update,
    "is_variable_initialized": is_variable_initialized,
    "accumulate_n": accumulate_n,
    "clip_by_average_norm": clip_by_average_norm,
    "cross": cross,
    "extract_image_patches": extract_image_patches,
    "lin_space": hr.linspace,
    "scalar_mul": scalar_mul,
    "sparse_matmul": sparse_matmul,
    "reverse_v2": hr.reverse,
    "setdiff1d": setdiff1d,
    "sparse_to_dense": sparse_to_dense,
    "tensor_scatter_sub": hr.tensor_scatter_nd_sub,
    "verify_tensor_all_finite": hr.debugging.assert_all_finite,
}
MATH = {
    **_from(hr, " ".join([*maths.__all__, *segments.__all__, *incomplete.__all__])),
    **_from(hr, "approx_max_k approx_min_k bincount confusion_matrix invert_permutation"),
    "accumulate_n": accumulate_n,
    "scalar_mul": scalar_mul,
    "rint": hr.round,
    "softsign": hr.nn.softsign,
}
NN = {
    **_from(hr, "approx_max_k approx_min_k"),
    "avg_pool_v2": _of_any_rank("avg"),
    "max_pool_v2": _of_any_rank("max"),
    "conv2d_backprop_filter": conv2d_backprop_filter,
    "conv2d_backprop_input": conv2d_backprop_input,
    "conv3d_backprop_filter": conv3d_backprop_filter,
    "conv3d_backprop_filter_v2": conv3d_backprop_filter,
    "ctc_beam_search_decoder_v2": lambda inputs, sequence_length, beam_width=100, top_paths=1: (
        hr.nn.ctc_beam_search_decoder(inputs, sequence_length, beam_width, top_paths, False)
    ),
    "depthwise_conv2d_native": depthwise_conv2d_native,
    "depthwise_conv2d_native_backprop_filter": hr.nn.depthwise_conv2d_backprop_filter,
    "depthwise_conv2d_native_backprop_input": hr.nn.depthwise_conv2d_backprop_input,
    "relu_layer": relu_layer,
    "silu": hr.nn.swish,
}
SAMPLERS = {
    name: getattr(hr.nn, name) for name in dir(hr.nn) if name.endswith("_candidate_sampler")
}
