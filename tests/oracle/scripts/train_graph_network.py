"""A graph convolutional network whose features and adjacency are fed as sparse triples."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()

NODES, FEATURES, CLASSES = 14, 9, 3


def triple(matrix):
    return np.argwhere(matrix), matrix[matrix != 0], matrix.shape


links = rng.rand(NODES, NODES) < 0.12
links = (links | links.T | np.eye(NODES, dtype=bool)).astype(float)
adjacency = triple(links / np.sqrt(np.outer(links.sum(0), links.sum(0))))
words = triple((rng.rand(NODES, FEATURES) < 0.35) * rng.rand(NODES, FEATURES))
answers = np.eye(CLASSES)[rng.randint(CLASSES, size=NODES)]

support = tf.sparse_placeholder(tf.float32)
features = tf.sparse_placeholder(tf.float32, shape=tf.constant(words[2], dtype=tf.int64))
labels = tf.placeholder(tf.float32, shape=(None, CLASSES))
labelled = tf.placeholder(tf.int32)
dropout = tf.placeholder_with_default(0.0, shape=())
noise = tf.placeholder(tf.float32)
nonzero = tf.placeholder(tf.int32)

kept = tf.cast(tf.floor(1 - dropout + tf.reshape(noise, nonzero)), dtype=tf.bool)
dropped = tf.sparse_retain(features, kept) * (1.0 / (1 - dropout))
with tf.variable_scope("gcn"):
    with tf.variable_scope("first_vars"):
        first = tf.Variable(tf.random_uniform([FEATURES, 6], -0.5, 0.5), name="weights_0")
    with tf.variable_scope("second_vars"):
        second = tf.Variable(tf.random_uniform([6, CLASSES], -0.5, 0.5), name="weights_0")
hidden = tf.sparse_tensor_dense_matmul(dropped, first)
hidden = tf.nn.relu(tf.add_n([tf.sparse_tensor_dense_matmul(support, hidden)]))
logits = tf.sparse_tensor_dense_matmul(support, tf.matmul(hidden, second))

mask = tf.cast(labelled, dtype=tf.float32)
mask /= tf.reduce_mean(mask)
entropies = tf.nn.softmax_cross_entropy_with_logits(logits=logits, labels=labels)
loss = tf.reduce_mean(entropies * mask) + 5e-4 * tf.nn.l2_loss(first)
train_op = tf.train.AdamOptimizer(learning_rate=0.05).minimize(loss)

sess = tf.Session()
initialize(sess)
feed = {support: adjacency, features: words, labels: answers, nonzero: words[1].shape}
losses, held_out = [], []
for _ in range(STEPS):
    feed |= {noise: rng.rand(len(words[1])), labelled: np.arange(NODES) < 9}
    losses.append(sess.run([train_op, loss], {**feed, dropout: 0.25})[1])
    held_out.append(sess.run(loss, {**feed, labelled: np.arange(NODES) >= 9}))
report(loss=losses, held_out=held_out)
