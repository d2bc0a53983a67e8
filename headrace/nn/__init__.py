"""Activations, losses, convolutions, recurrent networks and other pieces of neural networks."""

import typing as _typing

from .._deferring import defer as _defer
from .._src.graph.ops import scaled_dot_product_attention, sigmoid, tanh, top_k
from .._src.graph.ops.images import (
    atrous_conv2d,
    avg_pool,
    conv1d,
    conv2d,
    conv2d_transpose,
    depth_to_space,
    depthwise_conv2d,
    max_pool,
    separable_conv2d,
)
from . import rnn_cell
from ._functions import (
    batch_normalization,
    bias_add,
    dropout,
    elu,
    embedding_lookup,
    gelu,
    in_top_k,
    l2_loss,
    l2_normalize,
    leaky_relu,
    local_response_normalization,
    log_softmax,
    moments,
    relu,
    relu6,
    selu,
    sigmoid_cross_entropy_with_logits,
    softmax,
    softmax_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits_v2,
    softplus,
    softsign,
    sparse_softmax_cross_entropy_with_logits,
    swish,
    weighted_cross_entropy_with_logits,
    xw_plus_b,
    zero_fraction,
)
from ._raw_rnn import raw_rnn
from ._rnn import bidirectional_dynamic_rnn, dynamic_rnn, static_bidirectional_rnn, static_rnn

if _typing.TYPE_CHECKING:
    from ._deferred import *
else:
    __getattr__, __dir__ = _defer(globals(), "headrace.nn._deferred")

lrn = local_response_normalization
