"""Activations, convolutions, losses and distributions."""

import numpy as np
import tensorflow.compat.v1 as tf
from table import (
    batch,
    case,
    cases,
    fed,
    positive,
    raises,
    run_cases,
    source,
    x,
)

tf.disable_v2_behavior()

EDGES = [-7.0, -1.0, 0.0, 0.5, 6.0, 7.0]
SOFT = [[0.2, 0.8, 0.0], [0.0, 0.0, 1.0]]
BINARY = [[0.0, 1.0, 1.0], [1.0, 0.0, 0.0]]
ONE, TWO = [1, 1, 1, 1], [1, 2, 2, 1]
nn, losses, distributions = tf.nn, tf.losses, tf.distributions


def images():
    return batch(2, 5, 4, 2)


for name in "relu relu6 sigmoid tanh softplus softsign elu selu leaky_relu".split():  # noqa: SIM905
    cases(**{name: lambda name=name: getattr(nn, name)(source(EDGES), name="y")})

cases(
    leaky_relu_alpha=lambda: nn.leaky_relu(x(6), alpha=0.01),
    softplus_large=lambda: nn.softplus(source([-100.0, 100.0])),
    softmax=lambda: (nn.softmax(batch(2, 3)), nn.softmax(logits=x(2, 2), axis=0)),
    log_softmax=lambda: (nn.log_softmax(batch(2, 3)), nn.log_softmax(x(2, 2), axis=0)),
    dropout_keeps_all=lambda: (nn.dropout(x(3), 1.0), nn.dropout(x(3), fed(1.0, static=None))),
    bias_add=lambda: nn.bias_add(batch(2, 3), x(3)),
    bias_add_channels_first=lambda: nn.bias_add(x(1, 2, 2, 2), x(2), data_format="NCHW"),
    xw_plus_b=lambda: nn.xw_plus_b(batch(2, 3), x(3, 2), x(2)),
    l2_loss=lambda: nn.l2_loss(x(2, 2)),
    l2_normalize=lambda: (nn.l2_normalize(batch(2, 2), 1), nn.l2_normalize(x(2, 2))),
    l2_normalize_small=lambda: nn.l2_normalize(source([0.01, 0.0]), axis=0, epsilon=0.01),
    zero_fraction=lambda: nn.zero_fraction(fed(EDGES)),
    moments=lambda: (
        nn.moments(batch(3, 2), axes=[0]),
        nn.moments(x(2, 2), [0, 1], keep_dims=True),
    ),
    batch_normalization=lambda: nn.batch_normalization(
        x(2, 2), x(2), positive(2), x(2), x(2), 1e-3
    ),
    lrn=lambda: nn.lrn(batch(1, 1, 2, 6), 2, bias=1.0, alpha=0.1, beta=0.75),
    lrn_defaults=lambda: nn.local_response_normalization(x(1, 1, 1, 8)),
    embedding_lookup=lambda: nn.embedding_lookup(x(3, 2), fed([[2, 0], [2, 2]], static=[None, 2])),
    embedding_max_norm=lambda: nn.embedding_lookup(params=x(3, 2), ids=fed([0, 1]), max_norm=2.0),
    conv2d_same=lambda: nn.conv2d(images(), x(3, 2, 2, 3), strides=TWO, padding="SAME"),
    conv2d_valid=lambda: nn.conv2d(
        input=images(), filter=x(2, 2, 2, 1), strides=ONE, padding="VALID"
    ),
    conv2d_dilated=lambda: nn.conv2d(images(), x(2, 2, 2, 1), ONE, "SAME", dilations=TWO),
    conv1d=lambda: nn.conv1d(batch(2, 5, 2), x(3, 2, 2), stride=2, padding="SAME"),
    conv2d_transpose=lambda: nn.conv2d_transpose(x(1, 3, 2, 2), x(3, 3, 1, 2), [1, 5, 4, 1], TWO),
    conv2d_transpose_valid=lambda: nn.conv2d_transpose(
        batch(2, 2, 2, 1), x(3, 2, 2, 1), tf.stack([fed(2), 6, 4, 2]), TWO, padding="VALID"
    ),
    depthwise_conv2d=lambda: nn.depthwise_conv2d(images(), x(3, 3, 2, 2), TWO, "SAME"),
    separable_conv2d=lambda: nn.separable_conv2d(
        images(), x(2, 2, 2, 2), x(1, 1, 4, 3), ONE, "VALID"
    ),
    max_pool=lambda: nn.max_pool(value=images(), ksize=[1, 3, 3, 1], strides=TWO, padding="SAME"),
    max_pool_ties=lambda: nn.max_pool(source(np.ones((1, 2, 3, 1))), TWO, ONE, "VALID"),
    avg_pool_same=lambda: nn.avg_pool(images(), [1, 3, 3, 1], TWO, "SAME"),
    avg_pool_valid=lambda: nn.avg_pool(value=images(), ksize=TWO, strides=TWO, padding="VALID"),
    softmax_cross_entropy=lambda: nn.softmax_cross_entropy_with_logits(
        labels=source(SOFT), logits=batch(2, 3)
    ),
    softmax_cross_entropy_v2=lambda: nn.softmax_cross_entropy_with_logits_v2(
        labels=source(SOFT), logits=batch(2, 3)
    ),
    softmax_cross_entropy_extra_axis=lambda: nn.softmax_cross_entropy_with_logits(
        labels=fed([SOFT], static=None), logits=x(2, 3)
    ),
    softmax_cross_entropy_integer_labels=lambda: nn.softmax_cross_entropy_with_logits(
        labels=fed([[0, 1], [1, 0]]), logits=x(2, 2)
    ),
    sparse_softmax_cross_entropy=lambda: nn.sparse_softmax_cross_entropy_with_logits(
        labels=fed([[2, 0], [1, 1]]), logits=x(2, 2, 3)
    ),
    sigmoid_cross_entropy=lambda: nn.sigmoid_cross_entropy_with_logits(
        labels=positive(4), logits=source([-50.0, 0.0, 1.0, 50.0])
    ),
    weighted_cross_entropy=lambda: nn.weighted_cross_entropy_with_logits(fed(BINARY), x(2, 3), 2.0),
)

# Each loss's leading arguments, and weights that include a zero.
LOSSES = {
    "mean_squared_error": (lambda: (x(2, 3), batch(2, 3)), [[2.0], [0.0]]),
    "absolute_difference": (lambda: (x(2, 3), x(2, 3)), [[1.0, 0.0, 3.0]]),
    "huber_loss": (lambda: (x(2, 3), x(2, 3)), [[1.0, 0.0, 3.0], [1.0, 2.0, 0.5]]),
    "hinge_loss": (lambda: (fed(BINARY), x(2, 3)), [[0.0], [2.0]]),
    "log_loss": (lambda: (fed(BINARY), positive(2, 3)), [[0.0], [2.0]]),
    "sigmoid_cross_entropy": (lambda: (fed(BINARY), x(2, 3)), [[0.0], [2.0]]),
    "softmax_cross_entropy": (lambda: (source(SOFT), batch(2, 3)), [0.0, 2.0]),
    "sparse_softmax_cross_entropy": (lambda: (fed([2, 0]), batch(2, 3)), [0.0, 2.0]),
}
for name in LOSSES:

    def weighted(name=name):
        loss, arguments, weights = getattr(losses, name), LOSSES[name][0](), LOSSES[name][1]
        return loss(*arguments), loss(*arguments, weights=0.5), loss(*arguments, fed(weights))

    cases(**{f"losses_{name}": weighted})

for name in ("NONE", "SUM", "MEAN", "SUM_OVER_BATCH_SIZE", "SUM_BY_NONZERO_WEIGHTS"):

    def reduced(name=name):
        arguments, reduction = (fed(SOFT), batch(2, 3)), getattr(losses.Reduction, name)
        weights = [[[2.0], [0.0]], 3.0, 0.0]
        return [losses.mean_squared_error(*arguments, w, reduction=reduction) for w in weights]

    cases(**{f"losses_reduction_{name.lower()}": reduced})

cases(
    losses_huber_delta=lambda: losses.huber_loss(labels=x(4), predictions=x(4), delta=0.3),
    losses_integer_labels=lambda: losses.mean_squared_error(fed([1, 2]), x(2)),
    losses_mismatched=lambda: raises(ValueError, losses.mean_squared_error, x(2), x(2, 1)),
    losses_column_labels=lambda: losses.sparse_softmax_cross_entropy(fed([[2], [0]]), x(2, 3)),
    losses_softmax_smoothing=lambda: losses.softmax_cross_entropy(
        onehot_labels=fed([[0, 1, 0]]), logits=x(1, 3), label_smoothing=0.1
    ),
    losses_sigmoid_smoothing=lambda: losses.sigmoid_cross_entropy(
        multi_class_labels=fed(BINARY), logits=x(2, 3), label_smoothing=0.1
    ),
    losses_cosine_distance=lambda: losses.cosine_distance(x(2, 2), x(2, 2), axis=1),
    losses_compute_weighted=lambda: losses.compute_weighted_loss(x(3), fed([1.0, 0.0, 2.0])),
)


@case
def losses_collected():
    v = tf.get_variable("v", [2], regularizer=nn.l2_loss)
    losses.mean_squared_error(x(2), v)
    losses.absolute_difference(x(2), v, loss_collection=None)
    losses.add_loss(x())
    return len(losses.get_losses()), losses.get_regularization_loss(), losses.get_total_loss()


@case
def conv2d_second_order():
    a, w = x(1, 4, 4, 1), x(3, 3, 1, 2)
    y = nn.max_pool(tf.tanh(nn.conv2d(a, w, ONE, "SAME")), TWO, TWO, "VALID")
    return tf.gradients(nn.avg_pool(y, TWO, ONE, "VALID"), [a, w])


@case
def cross_entropy_second_order():
    a = x(2, 3)
    return tf.gradients(nn.softmax_cross_entropy_with_logits_v2(labels=fed(SOFT), logits=a), a)


@case
def normal():
    normal, at = distributions.Normal(loc=batch(2, 1), scale=positive(2) + 0.5), x(2)
    return normal.log_prob(at), normal.prob(at), normal.cdf(at), normal.entropy()


@case
def normal_moments():
    normal = distributions.Normal(x(2), positive())
    return normal.mean(), normal.stddev(), normal.variance(), normal.mode(), normal.loc


@case
def categorical():
    choice, at = distributions.Categorical(logits=batch(2, 3)), fed([2, 0])
    return choice.log_prob(at), choice.prob(at), choice.entropy(), choice.mode(), choice.probs


@case
def categorical_from_probs():
    choice = distributions.Categorical(probs=nn.softmax(x(3)))
    return choice.log_prob(fed([2, 0, 0, 1])), choice.entropy(), choice.logits


@case
def bernoulli():
    coin, at = distributions.Bernoulli(logits=batch(2, 2)), fed([0, 1])
    return coin.log_prob(at), coin.prob(at), coin.entropy(), coin.mean(), coin.mode()


@case
def bernoulli_from_probs():
    coin = distributions.Bernoulli(probs=positive(2))
    return coin.log_prob(fed([1.0, 0.0])), coin.variance(), coin.logits


cases(
    kl_normal=lambda: distributions.kl_divergence(
        distributions.Normal(x(2), positive(2)), distributions.Normal(x(), positive())
    ),
    kl_categorical=lambda: distributions.kl_divergence(
        distributions.Categorical(x(2, 3)), distributions.Categorical(x(2, 3))
    ),
    kl_bernoulli=lambda: distributions.Bernoulli(x(2)).kl_divergence(distributions.Bernoulli(x(2))),
)


run_cases()
