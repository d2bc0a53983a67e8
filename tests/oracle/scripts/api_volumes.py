"""Convolution and pooling over one and three axes, and their transposes."""

import tensorflow.compat.v1 as tf
from table import batch, cases, fails, run_cases, source, x

tf.disable_v2_behavior()
nn, layers = tf.nn, tf.layers

for padding in ("SAME", "VALID"):
    named = {
        "conv3d": lambda p: nn.conv3d(batch(2, 5, 4, 3, 2), x(2, 3, 2, 2, 3), [1, 2, 1, 2, 1], p),
        "dilated": lambda p: nn.convolution(x(1, 5, 4, 3, 2), x(2, 2, 2, 2, 1), p, None, [2, 1, 2]),
        "max_pool3d": lambda p: nn.max_pool3d(batch(2, 5, 4, 3, 2), [3, 2, 2], [2, 1, 2], p),
        "avg_pool3d": lambda p: nn.avg_pool3d(batch(2, 5, 4, 3, 2), [3, 2, 2], [2, 1, 2], p),
        "pool1d": lambda p: [f(batch(2, 6, 2), 3, 2, p) for f in (nn.max_pool1d, nn.avg_pool1d)],
        "pool": lambda p: (
            nn.pool(x(1, 6, 5, 1), [2, 2], "MAX", "VALID", [2, 1]),
            nn.pool(x(1, 6, 2), [3], "AVG", p, strides=[2]),
        ),
        "argmax": lambda p: nn.max_pool_with_argmax(
            x(2, 3, 3, 2), [1, 2, 2, 1], [1, 2, 2, 1], p, include_batch_in_index=p == "SAME"
        ),
        "conv3d_layer": lambda p: layers.conv3d(
            batch(2, 4, 4, 3, 2), 3, (2, 3, 1), 2, p, activation=tf.tanh
        ),
        "transpose_layer": lambda p: layers.conv3d_transpose(
            batch(2, 2, 3, 2, 2), 3, (3, 1, 2), 2, p
        ),
        "separable_layer": lambda p: layers.separable_conv1d(
            batch(2, 6, 2), 3, 3, 2, p, depth_multiplier=2
        ),
        "pooling_layers": lambda p: [
            f(batch(1, 4, 3, 3, 2), 2, 2, p)
            for f in (layers.max_pooling3d, layers.average_pooling3d)
        ],
    }
    cases(**{f"{name}_{padding}": lambda f=f, p=padding: f(p) for name, f in named.items()})

UNIT, STRIDES = [1, 1, 1, 1], [1, 2, 2, 1]
cases(
    channels_first=lambda: (
        layers.conv3d(batch(1, 2, 3, 3, 3), 2, 2, data_format="channels_first"),
        layers.max_pooling3d(batch(1, 2, 3, 3, 3), 2, 1, data_format="channels_first"),
    ),
    pool_ties=lambda: nn.max_pool3d(
        tf.reshape(source([0.0, 1, 1, 0, 1, 1, 0, 0]), [1, 2, 2, 2, 1]), 2, 2, "VALID"
    ),
    any_rank=lambda: (
        nn.convolution(x(1, 5, 2), x(2, 2, 3), "SAME", [2]),
        nn.convolution(x(1, 3, 3, 2), x(2, 2, 2, 1), "VALID"),
        nn.max_pool_v2(x(1, 4, 2), 2, 2, "VALID"),
        nn.avg_pool_v2(x(1, 4, 4, 1), 2, 2, "VALID"),
    ),
    transposes=lambda: (
        nn.conv1d_transpose(x(2, 3, 2), x(3, 4, 2), [2, 6, 4], 2),
        nn.conv3d_transpose(x(1, 2, 2, 1, 2), x(2, 3, 2, 3, 2), [1, 3, 4, 2, 3], [1, 2, 2, 2, 1]),
        nn.conv_transpose(x(1, 2, 2, 2), x(2, 2, 1, 2), [1, 4, 4, 1], 2),
        nn.atrous_conv2d_transpose(x(1, 4, 4, 2), x(3, 3, 1, 2), [1, 4, 4, 1], 2, "SAME"),
    ),
    backprops=lambda: (
        nn.conv2d_backprop_input([1, 4, 4, 2], x(2, 2, 2, 3), x(1, 2, 2, 3), STRIDES, "SAME"),
        nn.conv2d_backprop_filter(x(1, 4, 4, 2), [2, 2, 2, 3], x(1, 2, 2, 3), STRIDES, "SAME"),
        nn.conv3d_backprop_filter_v2(
            x(1, 3, 2, 2, 1), [2, 1, 2, 1, 2], x(1, 2, 2, 1, 2), [1] * 5, "VALID"
        ),
    ),
    depthwise=lambda: (
        nn.depthwise_conv2d_native(x(1, 4, 4, 2), x(2, 2, 2, 2), STRIDES, "SAME"),
        nn.depthwise_conv2d_backprop_input(
            [1, 3, 3, 2], x(2, 2, 2, 2), x(1, 2, 2, 4), UNIT, "VALID"
        ),
        nn.depthwise_conv2d_backprop_filter(
            x(1, 3, 3, 2), [2, 2, 2, 2], x(1, 2, 2, 4), UNIT, "VALID"
        ),
    ),
    refusals=lambda: (
        fails(lambda: nn.conv3d(x(1, 3, 3, 3, 2), x(2, 2, 2, 3, 1), [1] * 5, "SAME")),
        fails(lambda: nn.conv3d(x(1, 3, 3, 3, 2), x(2, 2, 2, 2, 1), [1] * 5, "FULL")),
        fails(lambda: nn.conv3d(x(1, 1, 3, 3, 2), x(4, 2, 2, 2, 1), [1] * 5, "VALID")),
    ),
)

run_cases()
