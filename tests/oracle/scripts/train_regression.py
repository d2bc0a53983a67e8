"""Linear regression one sample at a time, and softmax regression in batches."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()

xs = rng.uniform(-2, 2, 8)
ys = 1.5 * xs - 0.5 + 0.1 * rng.randn(8)
X, Y = tf.placeholder("float"), tf.placeholder("float")
slope = tf.Variable(0.0, name="weight")
offset = tf.Variable(0.0, name="bias")
cost = tf.reduce_sum(tf.pow(tf.add(tf.multiply(X, slope), offset) - Y, 2)) / (2 * len(xs))
fit_line = tf.train.GradientDescentOptimizer(0.1).minimize(cost)

points = rng.randn(32, 5)
classes = np.eye(3)[np.argmax(points @ rng.randn(5, 3), 1)]
x = tf.placeholder(tf.float32, [None, 5])
y = tf.placeholder(tf.float32, [None, 3])
W, b = tf.Variable(tf.zeros([5, 3])), tf.Variable(tf.zeros([3]))
pred = tf.nn.softmax(tf.matmul(x, W) + b)
entropy = tf.reduce_mean(-tf.reduce_sum(y * tf.log(pred), reduction_indices=1))
fit_classes = tf.train.GradientDescentOptimizer(0.5).minimize(entropy)

costs, entropies = [], []
with tf.Session() as sess:
    initialize(sess)
    for _ in range(STEPS):
        for one_x, one_y in zip(xs, ys, strict=True):
            sess.run(fit_line, feed_dict={X: one_x, Y: one_y})
        costs.append(sess.run(cost, feed_dict={X: xs, Y: ys}))
        entropies.append(sess.run([fit_classes, entropy], {x: points, y: classes})[1])
    accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(pred, 1), tf.argmax(y, 1)), "float"))
    report(cost=costs, entropy=entropies, accuracy=accuracy.eval({x: points, y: classes}))
