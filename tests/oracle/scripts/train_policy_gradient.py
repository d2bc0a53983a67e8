"""REINFORCE: an action at a time, and then an update on an episode of a new length."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()

with tf.name_scope("inputs"):
    observations = tf.placeholder(tf.float32, [None, 4], name="observations")
    actions = tf.placeholder(tf.int32, [None], name="actions")
    returns = tf.placeholder(tf.float32, [None], name="returns")
start = {
    "kernel_initializer": tf.random_normal_initializer(mean=0, stddev=0.3),
    "bias_initializer": tf.constant_initializer(0.1),
}
hidden = tf.layers.dense(inputs=observations, units=10, activation=tf.nn.tanh, name="fc1", **start)
logits = tf.layers.dense(inputs=hidden, units=3, activation=None, name="fc2", **start)
baseline = tf.squeeze(tf.layers.dense(hidden, 1), axis=1)
chances = tf.nn.softmax(logits, name="chances")

with tf.name_scope("loss"):
    log_chances = tf.nn.log_softmax(logits)
    taken = tf.reduce_sum(tf.one_hot(actions, depth=3) * log_chances, axis=1)
    advantage = returns - baseline
    entropy = -tf.reduce_sum(chances * log_chances, axis=1)
    loss = tf.reduce_mean(advantage**2 - taken * tf.stop_gradient(advantage) - 0.01 * entropy)
with tf.name_scope("train"):
    train_op = tf.train.AdamOptimizer(0.02).minimize(loss)

sess = tf.Session()
initialize(sess)
losses = []
for episode in range(STEPS):
    # The lengths come round again only after 197 episodes.
    seen = rng.randn(3 + episode * 3 % 197, 4)
    chosen = []
    for state in seen[:3]:
        cumulative = np.cumsum(sess.run(chances, {observations: state[np.newaxis, :]}))
        chosen.append(np.searchsorted(cumulative[:-1], rng.rand()))
    chosen += list(rng.randint(3, size=len(seen) - 3))
    rewards = seen[np.arange(len(seen)), chosen]
    feed = {observations: seen, actions: chosen, returns: rewards - rewards.mean()}
    losses.append(sess.run([train_op, loss], feed)[1])
report(loss=losses)
