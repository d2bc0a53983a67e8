"""`contrib.layers`, `framework`, `slim`, `losses` and `metrics`."""

import numpy as np
import tensorflow as tf
from table import batch, case, cases, fed, feeds, names, positive, run_cases, started, x
from tensorflow.contrib import framework, layers, learn, losses, metrics, slim
from tensorflow.contrib.layers.python.layers import utils
from tensorflow.python.training import moving_averages


def images(channels=2):
    return batch(2, 5, 4, channels)


def normalized(inputs, **options):
    output, sess = layers.batch_norm(inputs, decay=0.5, scale=True, **options), started()
    updates = tf.get_collection(tf.GraphKeys.UPDATE_OPS)
    for _ in range(2):
        sess.run([output, updates], feeds)
    return output, len(updates), sess.run(slim.get_model_variables())


def trained(make):
    """The losses of three steps, and the variables then."""
    loss = tf.reduce_sum(slim.fully_connected(x(4, 3), 2, None, slim.batch_norm) ** 3)
    step, sess = make(loss), started()
    return [sess.run(step, feeds) for _ in range(3)], sess.run(tf.global_variables())


def streamed(metric, *arguments):
    value, update = metric(*arguments)
    sess = started()
    sess.run(tf.local_variables_initializer())
    sess.run(update, feeds)
    return sess.run(value)


def sgd():
    return tf.train.GradientDescentOptimizer(0.1)


def step():
    return framework.get_or_create_global_step()


cases(
    fully_connected=lambda: (
        layers.fully_connected(batch(2, 3), 2, tf.tanh),
        layers.linear(x(2, 2, 3), 1),
        layers.relu6(x(2, 3), 2),
    ),
    conv1d=lambda: layers.conv1d(batch(2, 5, 2), 3, 2, 2),
    conv2d=lambda: layers.conv2d(
        images(), 3, [2, 3], 1, "VALID", None, 1, tf.tanh, layers.layer_norm
    ),
    conv3d=lambda: (layers.conv3d(x(1, 3, 3, 3, 1), 2, 2), layers.convolution(x(1, 4, 2), 2, 3)),
    conv2d_transpose=lambda: layers.conv2d_transpose(images(), 2, 3, 2, biases_initializer=None),
    conv3d_transpose=lambda: layers.conv3d_transpose(x(1, 2, 2, 2, 1), 2, 2, 2),
    conv2d_in_plane=lambda: layers.conv2d_in_plane(images(), 2),
    separable=lambda: layers.separable_conv2d(images(), 3, 2, 2, 2),
    depthwise=lambda: layers.separable_conv2d(images(), None, 2, 2, scope="d"),
    bias_add=lambda: layers.bias_add(images(), tf.tanh),
    embed_sequence=lambda: layers.embed_sequence(fed([[0, 2], [1, 1]]), 3, 2),
    bow_encoder=lambda: [
        layers.bow_encoder(fed([[0, 2], [1, 2], [0, 0]]), 3, 2, sparse) for sparse in (True, False)
    ],
    spatial_softmax=lambda: layers.spatial_softmax(images()),
    repeat=lambda: (
        slim.repeat(images(), 2, slim.conv2d, 2, 2, scope="c"),
        slim.repeat(images(), 1, slim.conv2d, 2, 2),
    ),
    stack=lambda: (
        slim.stack(x(2, 3), slim.fully_connected, [3, 2]),
        slim.stack(images(), slim.conv2d, [(2, 1), (1, 2)], scope="s"),
    ),
    pooling=lambda: (
        layers.max_pool2d(images(), 2),
        layers.avg_pool2d(images(), [2, 3], 1, "SAME"),
        layers.max_pool3d(x(1, 2, 4, 2, 1), 2),
    ),
    flatten=lambda: (
        layers.flatten(images()),
        layers.dropout(x(2, 2), is_training=False),
        layers.softmax(x(2, 2, 3)),
    ),
    one_hot=lambda: layers.one_hot_encoding(fed([0, 2]), 3, 2.0),
    maxout=lambda: layers.maxout(x(2, 6), 2),
    unit_norm=lambda: layers.unit_norm(x(2, 3), 1),
    dense_to_sparse=lambda: layers.dense_to_sparse(fed([[1, 0], [2, 3]])).indices,
    scale_gradient=lambda: layers.scale_gradient(x(3), 0.25),
    sequences=lambda: layers.sequence_to_images(layers.images_to_sequence(x(2, 3, 2, 2)) ** 2, 3),
    batch_norm=lambda: normalized(images()),
    batch_norm_matrix=lambda: normalized(batch(4, 3)),
    batch_norm_rank_3=lambda: normalized(batch(4, 2, 3)),
    batch_norm_unfused=lambda: normalized(batch(4, 3), fused=False),
    batch_norm_in_place=lambda: normalized(images(), updates_collections=None),
    batch_norm_inference=lambda: normalized(
        images(), is_training=False, param_initializers={"moving_mean": tf.ones_initializer()}
    ),
    batch_norm_told_on=lambda: normalized(images(), is_training=fed(True)),
    batch_norm_told_off=lambda: normalized(
        images(), is_training=fed(False), updates_collections=None
    ),
    batch_norm_debiased=lambda: normalized(images(), zero_debias_moving_mean=True),
    batch_norm_weighted=lambda: normalized(x(3, 2), batch_weights=fed([1.0, 0.0, 2.0])),
    layer_norm=lambda: layers.layer_norm(images(), begin_norm_axis=2),
    instance_norm=lambda: (
        layers.instance_norm(images()),
        layers.instance_norm(x(2, 3, 2, 2), center=False, data_format="NCHW"),
    ),
    group_norm=lambda: (
        layers.group_norm(x(2, 3, 2, 4), 2),
        layers.group_norm(x(2, 4, 3, 2), 2, -3, (-2, -1)),
    ),
    regularizers=lambda: (
        layers.l1_l2_regularizer(0.5, 0.25)(x(3)),
        layers.l2_regularizer(0.5)(x(2)),
        layers.apply_regularization(layers.l1_regularizer(0.1), [x(2), x(3)]),
    ),
    optimize_loss=lambda: trained(
        lambda loss: layers.optimize_loss(loss, step(), 0.1, "Momentum", clip_gradients=0.5)
    ),
    optimize_loss_decayed=lambda: trained(
        lambda loss: layers.optimize_loss(
            loss,
            step(),
            0.1,
            "SGD",
            None,
            {"fully_connected/weights:0": 0.5},
            learning_rate_decay_fn=lambda rate, n: tf.train.exponential_decay(rate, n, 1, 0.5),
        )
    ),
    slim_train_op=lambda: trained(
        lambda loss: slim.learning.create_train_op(
            loss,
            sgd(),
            clip_gradient_norm=0.3,
            gradient_multipliers={"fully_connected/weights": 2.0},
        )
    ),
    training_train_op=lambda: trained(
        lambda loss: tf.contrib.training.create_train_op(loss, sgd(), None, [])
    ),
    regression_losses=lambda: [
        f(positive(2, 2), positive(2, 2), fed([1.0, 3.0]))
        for f in (
            losses.absolute_difference,
            losses.mean_squared_error,
            losses.log_loss,
            losses.sigmoid_cross_entropy,
        )
    ],
    class_losses=lambda: (
        losses.softmax_cross_entropy(x(2, 2), fed([[0.0, 1], [1, 0]]), 2.0, 0.1),
        losses.sparse_softmax_cross_entropy(x(2, 3), fed([0, 2])),
        losses.hinge_loss(x(3), fed([0.0, 1, 1])),
        losses.get_total_loss(),
    ),
    accuracy=lambda: metrics.accuracy(fed([0, 1, 2]), fed([0, 1, 1]), fed([1.0, 2.0, 4.0])),
    streaming=lambda: [
        streamed(f, fed([True, True, False, True]), fed([True, False, True, False]))
        for f in (metrics.streaming_accuracy, metrics.streaming_precision, metrics.streaming_recall)
    ],
    recall_at_k=lambda: streamed(metrics.streaming_recall_at_k, x(3, 4), fed([0, 1, 2]), 2),
)


@case
def scopes_and_end_points():
    shared = {"outputs_collections": "ends"}
    with slim.arg_scope([slim.conv2d, slim.max_pool2d], **shared) as scope:
        assert framework.has_arg_scope(slim.conv2d)
    options = {
        "weights_regularizer": slim.l2_regularizer(0.1),
        "variables_collections": {"biases": ["b"]},
    }
    with tf.variable_scope("net"), slim.arg_scope(scope), slim.arg_scope([slim.conv2d], **options):
        y = slim.max_pool2d(slim.conv2d(images(), 2, 2, scope="one"), 2, scope="pool")
    return (
        y,
        list(utils.convert_collection_to_dict("ends")),
        names(tf.get_collection("b")),
        slim.losses.get_regularization_losses(),
    )


@case
def finding_variables():
    slim.fully_connected(x(1, 2), 2, scope="a"), slim.fully_connected(x(1, 2), 2, scope="b/c")
    (
        slim.variable("weights", [2]),
        slim.model_variable("m", [1], trainable=False),
        slim.local_variable(1, name="l"),
    )
    found = (
        slim.get_variables("b"),
        slim.get_model_variables(),
        slim.get_local_variables(),
        slim.get_trainable_variables("a"),
        slim.get_variables_by_name("weights"),
        slim.get_variables_by_suffix("es"),
        slim.get_variables_to_restore(["a", "b"], ["b/c/w"]),
        [slim.get_unique_variable("m")],
        framework.filter_variables(tf.global_variables(), ["ts"], ["^b"]),
    )
    assign, sess = slim.assign_from_values_fn({"m": np.array([3.0])}), started()
    assign(sess)
    return (
        [" ".join(names(part)) for part in found],
        sess.run(found[7]),
        slim.model_analyzer.analyze_vars(tf.global_variables()),
    )


@case
def moving_average():
    total = tf.get_variable("total", [2], initializer=tf.zeros_initializer(), trainable=False)
    updates = (
        moving_averages.assign_moving_average(total, x(2), 0.5),
        moving_averages.weighted_moving_average(x(2), 0.5, positive(2)),
    )
    sess = started()
    return [sess.run(updates, feeds) for _ in range(2)]


@case
def vocabulary():
    texts, found = ["the cat's NASA HatRack", "a well-fed cat, the the a cat end"], []
    for least in (0, 1):
        processor = learn.preprocessing.VocabularyProcessor(6, least)
        rows = np.array(list(processor.fit_transform(texts)))
        found += [rows, len(processor.vocabulary_), list(processor.reverse(rows))]
    return found


@case
def nesting():
    nest, tree = framework.nest, {"b": [1, (2,)], "a": 3}
    return (
        str(nest.pack_sequence_as(tree, [4, 5, 6])),
        nest.is_sequence("ab"),
        str(nest.map_structure_up_to([0, 0], len, [[1], [1, 2]])),
    )


run_cases()
