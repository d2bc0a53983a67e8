"""`contrib.layers` that have no weights."""

from __future__ import annotations

from typing import Any

import headrace as hr

from .layers import channels
from .scopes import add_arg_scope
from .utils import collect_named_outputs

__all__ = [
    "avg_pool2d",
    "avg_pool3d",
    "dense_to_sparse",
    "dropout",
    "embedding_lookup_unique",
    "flatten",
    "images_to_sequence",
    "max_pool2d",
    "max_pool3d",
    "maxout",
    "one_hot_encoding",
    "safe_embedding_lookup_sparse",
    "scale_gradient",
    "sequence_to_images",
    "softmax",
    "unit_norm",
]

safe_embedding_lookup_sparse = hr.nn.safe_embedding_lookup_sparse


def _pooling(kind: Any, default_name: str) -> Any:
    def pool(
        inputs: Any,
        kernel_size: Any,
        stride: Any = 2,
        padding: str = "VALID",
        data_format: str | None = None,
        outputs_collections: Any = None,
        scope: str | None = None,
    ) -> Any:
        with hr.name_scope(scope, default_name, [inputs]) as name:
            y = kind(kernel_size, stride, padding, channels(data_format)).call(
                hr.convert_to_tensor(inputs)
            )
            return collect_named_outputs(outputs_collections, name, y)

    return add_arg_scope(pool)


max_pool2d = _pooling(hr.layers.MaxPooling2D, "MaxPool2D")
avg_pool2d = _pooling(hr.layers.AveragePooling2D, "AvgPool2D")
max_pool3d = _pooling(hr.layers.MaxPooling3D, "MaxPool3D")
avg_pool3d = _pooling(hr.layers.AveragePooling3D, "AvgPool3D")


@add_arg_scope
def flatten(inputs: Any, outputs_collections: Any = None, scope: str | None = None) -> Any:
    with hr.name_scope(scope, "Flatten", [inputs]) as name:
        return collect_named_outputs(outputs_collections, name, hr.layers.flatten(inputs))


@add_arg_scope
def dropout(
    inputs: Any,
    keep_prob: Any = 0.5,
    noise_shape: Any = None,
    is_training: Any = True,
    outputs_collections: Any = None,
    scope: Any = None,
    seed: int | None = None,
) -> Any:
    with hr.variable_scope(scope, "Dropout", [inputs]) as inside:
        y = hr.layers.dropout(inputs, 1 - keep_prob, noise_shape, seed, is_training)
        return collect_named_outputs(outputs_collections, inside.name, y)


@add_arg_scope
def one_hot_encoding(
    labels: Any,
    num_classes: Any,
    on_value: Any = 1.0,
    off_value: Any = 0.0,
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Any:
    with hr.name_scope(scope, "OneHotEncoding", [labels]) as name:
        return collect_named_outputs(
            outputs_collections, name, hr.one_hot(labels, num_classes, on_value, off_value)
        )


@add_arg_scope
def softmax(logits: Any, scope: Any = None) -> Any:
    with hr.variable_scope(scope, "softmax", [logits]):
        return hr.nn.softmax(logits)


@add_arg_scope
def maxout(inputs: Any, num_units: int, axis: int = -1, scope: Any = None) -> Any:
    with hr.variable_scope(scope, "MaxOut", [inputs]):
        x: Any = hr.convert_to_tensor(inputs)
        if x.shape[axis] % num_units:
            raise ValueError(f"{x.shape[axis]} features are not a multiple of {num_units} units")
        sizes: list[Any] = list(hr.unstack(hr.shape(x)))
        sizes[axis] = num_units
        return hr.reduce_max(hr.reshape(x, [*sizes, x.shape[axis] // num_units]), -1)


def unit_norm(inputs: Any, dim: int, epsilon: float = 1e-7, scope: Any = None) -> Any:
    with hr.variable_scope(scope, "UnitNorm", [inputs]):
        return inputs / hr.sqrt(epsilon + hr.reduce_sum(hr.square(inputs), dim, keepdims=True))


@add_arg_scope
def dense_to_sparse(
    tensor: Any, eos_token: Any = 0, outputs_collections: Any = None, scope: Any = None
) -> Any:
    with hr.variable_scope(scope, "dense_to_sparse", [tensor]) as inside:
        places = hr.where(hr.not_equal(tensor, eos_token))
        found = hr.SparseTensor(
            places, hr.gather_nd(tensor, places), hr.shape(tensor, out_type=hr.int64)
        )
        return collect_named_outputs(outputs_collections, inside.name, found)


def scale_gradient(inputs: Any, gradient_multiplier: Any) -> Any:
    fixed = hr.stop_gradient(inputs)
    return fixed + (inputs - fixed) * hr.stop_gradient(hr.cast(gradient_multiplier, fixed.dtype))


def embedding_lookup_unique(
    params: Any, ids: Any, partition_strategy: str = "mod", name: str | None = None
) -> Any:
    return hr.nn.embedding_lookup(params, ids, partition_strategy, name)


@add_arg_scope
def images_to_sequence(
    inputs: Any,
    data_format: str = "NHWC",
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Any:
    """Images as [width, batch * height, channels]."""
    with hr.name_scope(scope, "ImagesToSequence", [inputs]) as name:
        x = hr.transpose(
            inputs, [2, 0, 1, 3] if channels(data_format) == "channels_last" else [3, 0, 2, 1]
        )
        width, batch, height, depth = hr.unstack(hr.shape(x))
        return collect_named_outputs(
            outputs_collections, name, hr.reshape(x, [width, batch * height, depth])
        )


@add_arg_scope
def sequence_to_images(
    inputs: Any,
    height: int,
    output_data_format: str = "channels_last",
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Any:
    with hr.name_scope(scope, "SequenceToImages", [inputs]) as name:
        width, rows, depth = hr.unstack(hr.shape(inputs))
        order = {"channels_last": [1, 2, 0, 3], "channels_first": [1, 3, 2, 0]}[output_data_format]
        y = hr.transpose(hr.reshape(inputs, [width, rows // height, height, depth]), order)
        return collect_named_outputs(outputs_collections, name, y)
