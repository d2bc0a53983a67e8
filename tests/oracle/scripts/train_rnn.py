"""A two-layer recurrent language model over padded sequences of changing length."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()

VOCABULARY, BATCH, UNITS = 11, 4, 8
tokens = tf.placeholder(tf.int32, [None, None])
targets = tf.placeholder(tf.int32, [None, None])
lengths = tf.placeholder(tf.int32, [None])

with tf.device("/cpu:0"):
    embedding = tf.get_variable("embedding", [VOCABULARY, 6])
    inputs = tf.nn.embedding_lookup(embedding, tokens)
cells = tf.nn.rnn_cell
cell = cells.MultiRNNCell([cells.BasicLSTMCell(UNITS, forget_bias=1.0), cells.GRUCell(UNITS)])
start = cell.zero_state(tf.shape(tokens)[0], tf.float32)
outputs, state = tf.nn.dynamic_rnn(cell, inputs, sequence_length=lengths, initial_state=start)

with tf.variable_scope("softmax"):
    w, b = tf.get_variable("w", [UNITS, VOCABULARY]), tf.get_variable("b", [VOCABULARY])
logits = tf.nn.xw_plus_b(tf.reshape(outputs, [-1, UNITS]), w, b)
entropies = tf.nn.sparse_softmax_cross_entropy_with_logits(
    labels=tf.reshape(targets, [-1]), logits=logits
)
mask = tf.reshape(tf.sequence_mask(lengths, tf.shape(tokens)[1], tf.float32), [-1])
loss = tf.reduce_sum(entropies * mask) / tf.reduce_sum(mask)

rate = tf.Variable(0.0, trainable=False)
trained = tf.trainable_variables()
grads, norm = tf.clip_by_global_norm(tf.gradients(loss, trained), 0.3)
train_op = tf.train.AdagradOptimizer(rate).apply_gradients(zip(grads, trained, strict=True))

losses, norms, carried = [], [], {}
with tf.Session() as sess:
    initialize(sess)
    sess.run(tf.assign(rate, 0.5))
    for _ in range(STEPS):
        time = rng.randint(3, 8)
        text = (rng.randint(VOCABULARY, size=(BATCH, 1)) + np.arange(time + 1)) % VOCABULARY
        feed = {tokens: text[:, :-1], targets: text[:, 1:], **carried}
        feed[lengths] = rng.randint(1, time + 1, BATCH)
        got = sess.run({"loss": loss, "norm": norm, "state": state, "train": train_op}, feed)
        carried = {start: got["state"]}
        losses.append(got["loss"])
        norms.append(got["norm"])
    report(loss=losses, norm=norms, memory=got["state"][0].c[0])
