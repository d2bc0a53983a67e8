"""A sentence classifier: an embedding, filters of several widths, and a maximum over time."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()

LENGTH, VOCABULARY, WIDTH, FILTERS = 9, 20, 6, 4
input_x = tf.placeholder(tf.int32, [None, LENGTH], name="input_x")
input_y = tf.placeholder(tf.float32, [None, 2], name="input_y")
keep_prob = tf.placeholder(tf.float32, name="keep_prob")

with tf.device("/cpu:0"), tf.name_scope("embedding"):
    table = tf.Variable(tf.random_uniform([VOCABULARY, WIDTH], -1.0, 1.0), name="W")
    embedded = tf.expand_dims(tf.nn.embedding_lookup(table, input_x), -1)
pooled = []
for size in (2, 3):
    with tf.name_scope(f"conv-maxpool-{size}"):
        W = tf.Variable(tf.truncated_normal([size, WIDTH, 1, FILTERS], stddev=0.1), name="W")
        b = tf.Variable(tf.constant(0.1, shape=[FILTERS]), name="b")
        conv = tf.nn.conv2d(embedded, W, strides=[1, 1, 1, 1], padding="VALID", name="conv")
        h = tf.nn.relu(tf.nn.bias_add(conv, b), name="relu")
        window = [1, LENGTH - size + 1, 1, 1]
        pooled.append(tf.nn.max_pool(h, ksize=window, strides=[1, 1, 1, 1], padding="VALID"))
features = tf.nn.dropout(tf.reshape(tf.concat(pooled, 3), [-1, 2 * FILTERS]), keep_prob)
with tf.name_scope("output"):
    W = tf.get_variable("W", shape=[2 * FILTERS, 2], initializer=tf.glorot_uniform_initializer())
    b = tf.Variable(tf.constant(0.1, shape=[2]), name="b")
    scores = tf.nn.xw_plus_b(features, W, b, name="scores")
    tf.argmax(scores, 1, name="predictions")
entropies = tf.nn.softmax_cross_entropy_with_logits(logits=scores, labels=input_y)
loss = tf.reduce_mean(entropies) + 0.01 * (tf.nn.l2_loss(W) + tf.nn.l2_loss(b))

global_step = tf.Variable(0, name="global_step", trainable=False)
optimizer = tf.train.AdamOptimizer(1e-2)
grads_and_vars = optimizer.compute_gradients(loss)
train_op = optimizer.apply_gradients(grads_and_vars, global_step=global_step)
sparsity = [tf.nn.zero_fraction(g) for g, _ in grads_and_vars[:1]]

sess = tf.Session()
with sess.as_default():
    initialize(sess)
    losses = []
    for _ in range(STEPS):
        kinds = rng.randint(2, size=6)
        words = rng.randint(12, size=(6, LENGTH)) + 8 * kinds[:, None]
        feed = {input_x: tuple(words), input_y: np.eye(2)[kinds], keep_prob: 1.0}
        losses.append(sess.run([train_op, loss], feed)[1])
    predictions = sess.graph.get_operation_by_name("output/predictions").outputs[0]
    report(
        loss=losses,
        predictions=predictions.eval(feed),
        sparsity=sess.run(sparsity, feed),
        step=global_step.eval(),
    )
