"""`contrib.layers` that have weights, with its own defaults and variable names."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import headrace as hr

from .scopes import add_arg_scope
from .utils import collect_named_outputs, get_variable_collections, two_element_tuple
from .variables import model_variable
from .weights import xavier_initializer

__all__ = [
    "bias_add",
    "bow_encoder",
    "conv1d",
    "conv2d",
    "conv2d_in_plane",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "convolution",
    "convolution1d",
    "convolution2d",
    "convolution2d_in_plane",
    "convolution2d_transpose",
    "convolution3d",
    "convolution3d_transpose",
    "embed_sequence",
    "fully_connected",
    "linear",
    "relu",
    "relu6",
    "repeat",
    "separable_conv2d",
    "separable_convolution2d",
    "spatial_softmax",
    "stack",
]

_RENAMED = {
    "kernel": "weights",
    "bias": "biases",
    "depthwise_kernel": "depthwise_weights",
    "pointwise_kernel": "pointwise_weights",
}
_XAVIER = xavier_initializer()


def channels(data_format: str | None) -> str:
    if data_format not in (None, "NWC", "NHWC", "NDHWC", "NCW", "NCHW", "NCDHW"):
        raise ValueError(f"there is no data_format {data_format!r}")
    return "channels_first" if data_format and data_format[1] == "C" else "channels_last"


def finish(y: Any, activation_fn: Any, outputs_collections: Any) -> Any:
    """What every layer does last, inside its variable scope."""
    y = activation_fn(y) if activation_fn else y
    return collect_named_outputs(outputs_collections, hr.get_variable_scope().name, y)


def _layer(
    make: Callable[..., Any],
    default_name: str,
    inputs: Any,
    activation_fn: Any = hr.nn.relu,
    normalizer_fn: Any = None,
    normalizer_params: Any = None,
    weights_initializer: Any = _XAVIER,
    weights_regularizer: Any = None,
    biases_initializer: Any = hr.zeros_initializer,
    biases_regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
) -> Any:
    """The arguments from `activation_fn` on are those that the public functions end with."""

    def get(getter: Callable[..., Any], name: str, **options: Any) -> Any:
        folder, _, last = name.rpartition("/")
        if last in _RENAMED:
            wanted = get_variable_collections(
                variables_collections, "biases" if last == "bias" else "weights"
            )
            options["collections"] = [
                hr.GraphKeys.GLOBAL_VARIABLES,
                hr.GraphKeys.MODEL_VARIABLES,
                *(wanted or ()),
            ]
            name = f"{folder}/{_RENAMED[last]}".lstrip("/")
        return getter(name, **options)

    with hr.variable_scope(scope, default_name, [inputs], reuse=reuse, custom_getter=get) as inside:
        layer = make(
            use_bias=bool(biases_initializer and not normalizer_fn),
            kernel_initializer=weights_initializer,
            bias_initializer=biases_initializer,
            kernel_regularizer=weights_regularizer,
            bias_regularizer=biases_regularizer,
            trainable=trainable,
        )
        y = layer(inputs, scope=inside)
        y = normalizer_fn(y, **(normalizer_params or {})) if normalizer_fn else y
        return finish(y, activation_fn, outputs_collections)


def _with_shared_arguments(function: Any) -> Any:
    """Spell out `*rest, **options` in the signature, which `headrace check` reads."""
    own = [
        x
        for x in inspect.signature(function).parameters.values()
        if x.kind is x.POSITIONAL_OR_KEYWORD
    ]
    names = {x.name for x in own}
    shared = [
        x for x in list(inspect.signature(_layer).parameters.values())[3:] if x.name not in names
    ]
    function.__signature__ = inspect.Signature(own + shared)
    return add_arg_scope(function)


@_with_shared_arguments
def fully_connected(inputs: Any, num_outputs: int, *rest: Any, **options: Any) -> Any:
    return _layer(
        functools.partial(hr.layers.Dense, num_outputs), "fully_connected", inputs, *rest, **options
    )


linear, relu, relu6 = (
    functools.partial(fully_connected, activation_fn=x) for x in (None, hr.nn.relu, hr.nn.relu6)
)


def _convolution(rank: int | None) -> Any:
    def convolution(
        inputs: Any,
        num_outputs: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: str = "SAME",
        data_format: str | None = None,
        rate: Any = 1,
        *rest: Any,
        **options: Any,
    ) -> Any:
        shape = hr.convert_to_tensor(inputs).shape
        found = len(shape.with_rank(rank + 2) if rank else shape) - 2
        if found not in (1, 2, 3):
            raise ValueError(f"a convolution takes inputs of rank 3, 4 or 5, not {shape}")
        kind = getattr(hr.layers, f"Conv{found}D")
        make = functools.partial(
            kind, num_outputs, kernel_size, stride, padding, channels(data_format), rate
        )
        return _layer(make, "Conv", inputs, *rest, **options)

    convolution.__name__ += f"{rank}d" if rank else ""  # which `repeat` names its scopes after
    return _with_shared_arguments(convolution)


convolution = _convolution(None)
conv1d = convolution1d = _convolution(1)
conv2d = convolution2d = _convolution(2)
conv3d = convolution3d = _convolution(3)


def _transposed(rank: int) -> Any:
    def convolution_transpose(
        inputs: Any,
        num_outputs: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: str = "SAME",
        data_format: str | None = None,
        *rest: Any,
        **options: Any,
    ) -> Any:
        kind = getattr(hr.layers, f"Conv{rank}DTranspose")
        make = functools.partial(
            kind, num_outputs, kernel_size, stride, padding, channels(data_format)
        )
        return _layer(make, f"Conv{rank}d_transpose", inputs, *rest, **options)

    convolution_transpose.__name__ = f"convolution{rank}d_transpose"
    return _with_shared_arguments(convolution_transpose)


conv2d_transpose = convolution2d_transpose = _transposed(2)
conv3d_transpose = convolution3d_transpose = _transposed(3)


class _Depthwise(hr.layers.Conv2D):
    """Each channel by itself, with `filters` results each."""

    def build(self, input_shape: Any) -> None:
        shape = [*two_element_tuple(self.kernel_size), self._channels(input_shape), self.filters]
        self.kernel = self._weight("kernel", shape, "depthwise_kernel")
        self._add_bias(shape[2] * shape[3])

    def call(self, inputs: hr.Tensor) -> hr.Tensor:
        y = hr.nn.depthwise_conv2d(
            inputs,
            self.kernel,
            self._sizes(self.strides),
            self.padding.upper(),
            self._sizes(self.dilation_rate),
            data_format=self._layout,
        )
        return self._finish(y, self._layout)


class _InPlane(_Depthwise):
    """One filter for all channels."""

    def build(self, input_shape: Any) -> None:
        count = self._channels(input_shape)
        self.kernel = hr.tile(
            self._weight("kernel", [*two_element_tuple(self.kernel_size), 1, 1]), [1, 1, count, 1]
        )
        self._add_bias(count)


@_with_shared_arguments
def separable_conv2d(
    inputs: Any,
    num_outputs: int | None,
    kernel_size: Any,
    depth_multiplier: int = 1,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    rate: Any = 1,
    activation_fn: Any = hr.nn.relu,
    normalizer_fn: Any = None,
    normalizer_params: Any = None,
    weights_initializer: Any = _XAVIER,
    pointwise_initializer: Any = None,
    *rest: Any,
    **options: Any,
) -> Any:
    """With no `num_outputs`, only the depthwise half."""
    window = kernel_size, stride, padding, channels(data_format), rate

    def make(kernel_initializer: Any, kernel_regularizer: Any, **more: Any) -> Any:
        if num_outputs is None:
            return _Depthwise(
                int(depth_multiplier),
                *window,
                kernel_initializer=kernel_initializer,
                kernel_regularizer=kernel_regularizer,
                **more,
            )
        return hr.layers.SeparableConv2D(
            num_outputs,
            *window,
            int(depth_multiplier),
            depthwise_initializer=kernel_initializer,
            pointwise_initializer=pointwise_initializer or kernel_initializer,
            depthwise_regularizer=kernel_regularizer,
            pointwise_regularizer=kernel_regularizer,
            **more,
        )

    return _layer(
        make,
        "SeparableConv2d",
        inputs,
        activation_fn,
        normalizer_fn,
        normalizer_params,
        weights_initializer,
        *rest,
        **options,
    )


@_with_shared_arguments
def conv2d_in_plane(
    inputs: Any,
    kernel_size: Any,
    stride: Any = 1,
    padding: str = "SAME",
    *rest: Any,
    **options: Any,
) -> Any:
    return _layer(
        functools.partial(_InPlane, 1, kernel_size, stride, padding),
        "ConvInPlane",
        inputs,
        *rest,
        **options,
    )


separable_convolution2d, convolution2d_in_plane = separable_conv2d, conv2d_in_plane


@add_arg_scope
def bias_add(
    inputs: Any,
    activation_fn: Any = None,
    initializer: Any = hr.zeros_initializer,
    regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    data_format: str = "NHWC",
    scope: Any = None,
) -> Any:
    with hr.variable_scope(scope, "BiasAdd", [inputs], reuse=reuse):
        x = hr.convert_to_tensor(inputs)
        size = x.shape[1 if channels(data_format) == "channels_first" else -1]
        keys = get_variable_collections(variables_collections, "biases")
        biases = model_variable(
            "biases", [size], x.dtype, initializer, regularizer, trainable, keys
        )
        return finish(hr.nn.bias_add(x, biases, data_format), activation_fn, outputs_collections)


def embed_sequence(
    ids: Any,
    vocab_size: int | None = None,
    embed_dim: int | None = None,
    unique: bool = False,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    scope: Any = None,
    reuse: Any = None,
) -> Any:
    """`unique` only spares TensorFlow some reads."""
    with hr.variable_scope(scope, "EmbedSequence", [ids], reuse=reuse):
        shape = [vocab_size, embed_dim]
        table = model_variable(
            "embeddings",
            shape,
            initializer=initializer,
            regularizer=regularizer,
            trainable=trainable,
        )
        return hr.nn.embedding_lookup(table, ids)


def _chain(
    inputs: Any,
    layer: Any,
    calls: Iterable[Sequence[Any]],
    default_name: str,
    options: dict[str, Any],
) -> Any:
    scope = options.pop("scope", None)
    with hr.variable_scope(scope, default_name, [inputs]):
        stem = scope or getattr(getattr(layer, "func", layer), "__name__", default_name.lower())
        for number, arguments in enumerate(calls, 1):
            inputs = layer(inputs, *arguments, scope=f"{stem}_{number}", **options)
        return inputs


def repeat(inputs: Any, repetitions: int, layer: Any, *args: Any, **kwargs: Any) -> Any:
    return _chain(inputs, layer, [args] * repetitions, "Repeat", kwargs)


def stack(inputs: Any, layer: Any, stack_args: Sequence[Any], **kwargs: Any) -> Any:
    return _chain(
        inputs,
        layer,
        [x if isinstance(x, list | tuple) else [x] for x in stack_args],
        "Stack",
        kwargs,
    )


def bow_encoder(
    ids: Any,
    vocab_size: int,
    embed_dim: int,
    sparse_lookup: bool = True,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    scope: Any = None,
    reuse: Any = None,
) -> Any:
    """The mean embedding of each row. With `sparse_lookup`, zeros are padding."""
    with hr.variable_scope(scope, "bow_encoder", reuse=reuse):
        table = model_variable(
            "embeddings",
            [vocab_size, embed_dim],
            initializer=initializer,
            regularizer=regularizer,
            trainable=trainable,
        )
        if not sparse_lookup:
            return hr.reduce_mean(hr.nn.embedding_lookup(table, ids), 1)
        if not isinstance(ids, hr.SparseTensor):
            places = hr.where(hr.not_equal(ids, 0))
            ids = hr.SparseTensor(
                places, hr.gather_nd(ids, places), hr.shape(ids, out_type=hr.int64)
            )
        return hr.nn.safe_embedding_lookup_sparse(table, ids, combiner="mean", default_id=0)


@add_arg_scope
def spatial_softmax(
    features: Any,
    temperature: float | None = None,
    name: Any = None,
    variables_collections: Any = None,
    trainable: bool = True,
    data_format: str = "NHWC",
) -> Any:
    """Each channel's expected row and column, from -1 to 1 (Finn et al., 2016)."""
    with hr.variable_scope(name, "spatial_softmax"):
        x = hr.transpose(
            features, [0, 3, 1, 2] if channels(data_format) == "channels_last" else [0, 1, 2, 3]
        )
        batch, depth, height, width = hr.unstack(hr.shape(x))
        start = hr.constant_initializer(1.0 if temperature is None else temperature)
        keys = get_variable_collections(variables_collections, "temperature") if trainable else None
        x /= model_variable(
            "temperature", [], initializer=start, trainable=trainable, collections=keys
        )
        weights = hr.reshape(
            hr.nn.softmax(hr.reshape(x, [batch, depth, height * width])), hr.shape(x)
        )
        places = hr.linspace(-1.0, 1.0, height)[:, None], hr.linspace(-1.0, 1.0, width)
        return hr.reshape(
            hr.stack([hr.reduce_sum(weights * p, [2, 3]) for p in places], 2), [batch, 2 * depth]
        )
