"""A duelling DQN whose networks are collections, and whose target assigns are made in the loop."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()

STATES, ACTIONS, BATCH = 4, 3, 8


def network(s, scope):
    names = [f"{scope}_params", tf.GraphKeys.GLOBAL_VARIABLES]

    def layer(x, name, units):
        with tf.variable_scope(name):
            start = tf.random_normal_initializer(0.0, 0.3)
            shape = [x.get_shape()[1], units]
            w = tf.get_variable("w", shape, initializer=start, collections=names)
            start = tf.constant_initializer(0.1)
            b = tf.get_variable("b", [1, units], initializer=start, collections=names)
            return tf.matmul(x, w) + b

    with tf.variable_scope(scope):
        hidden = tf.nn.relu(layer(s, "l1", 10))
        value, advantage = layer(hidden, "value", 1), layer(hidden, "advantage", ACTIONS)
        return value + (advantage - tf.reduce_mean(advantage, axis=1, keep_dims=True))


s, s_next = (tf.placeholder(tf.float32, [None, STATES], name=name) for name in ("s", "s_"))
r, a = tf.placeholder(tf.float32, [None], name="r"), tf.placeholder(tf.int32, [None], name="a")
q, q_next = network(s, "eval"), network(s_next, "target")
with tf.variable_scope("loss"):
    target = tf.stop_gradient(r + 0.9 * tf.reduce_max(q_next, axis=1))
    taken = tf.stack([tf.range(tf.shape(a)[0], dtype=tf.int32), a], axis=1)
    loss = tf.reduce_mean(tf.squared_difference(target, tf.gather_nd(params=q, indices=taken)))
with tf.variable_scope("train"):
    train_op = tf.train.RMSPropOptimizer(0.02).minimize(loss)

sess = tf.Session()
initialize(sess)
memory, losses, state = [], [], rng.randn(STATES)
for step in range(STEPS):
    for _ in range(4):
        action = np.argmax(sess.run(q, feed_dict={s: state[np.newaxis, :]}))
        action = rng.randint(ACTIONS) if rng.rand() < 0.3 else action
        following = 0.7 * np.roll(state, action) + 0.5 * rng.randn(STATES)
        memory.append((state, action, state[action], following))
        state = following
    if step % 5 == 0:
        pairs = tf.get_collection("target_params"), tf.get_collection("eval_params")
        sess.run([tf.assign(t, e) for t, e in zip(*pairs, strict=True)])
    columns = zip(*(memory[i] for i in rng.randint(len(memory), size=BATCH)), strict=True)
    feed = dict(zip([s, a, r, s_next], columns, strict=True))
    losses.append(sess.run([train_op, loss], feed)[1])
report(loss=losses, actions=[row[1] for row in memory[:48]])
