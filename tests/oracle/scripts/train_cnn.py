"""A classifier and decoder with batch normalisation, depthwise and transposed convolutions."""

import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()

pixels = tf.placeholder(tf.float32, [None, 64])
labels = tf.placeholder(tf.int64, [None])
is_training = tf.placeholder_with_default(False, [])
images = tf.reshape(pixels, [-1, 8, 8, 1])

with tf.variable_scope("encoder"):
    net = tf.layers.conv2d(images, 4, 3, padding="same", use_bias=False)
    net = tf.nn.relu(tf.layers.batch_normalization(net, momentum=0.8, training=is_training))
    net = tf.layers.max_pooling2d(net, 2, 2)
    depthwise = tf.get_variable("depthwise", [3, 3, 4, 2])
    net = tf.nn.relu6(tf.nn.depthwise_conv2d(net, depthwise, [1, 1, 1, 1], "SAME"))
    code = tf.layers.conv2d(net, 6, 1, activation=tf.nn.elu)
with tf.variable_scope("decoder"):
    rebuilt = tf.layers.conv2d_transpose(code, 1, 3, strides=2, padding="same")
flat = tf.layers.flatten(tf.layers.average_pooling2d(code, 2, 2))
logits = tf.layers.dense(tf.layers.dense(flat, 12, tf.nn.tanh), 3)

loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
loss += tf.losses.mean_squared_error(images, rebuilt)
loss += 1e-3 * tf.add_n([tf.nn.l2_loss(v) for v in tf.trainable_variables() if "kernel" in v.name])
step = tf.train.get_or_create_global_step()
rate = tf.train.exponential_decay(0.05, step, 5, 0.9, staircase=True)
with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
    train_op = tf.train.MomentumOptimizer(rate, 0.9).minimize(loss, global_step=step)

patterns = rng.randn(3, 64)


def batch(size):
    chosen = rng.randint(3, size=size)
    return {pixels: patterns[chosen] + 0.5 * rng.randn(size, 64), labels: chosen}


with tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as sess:
    initialize(sess)
    losses = [sess.run([train_op, loss], {**batch(8), is_training: True})[1] for _ in range(STEPS)]
    report(loss=losses, test_loss=sess.run(loss, batch(20)), step=tf.train.global_step(sess, step))
