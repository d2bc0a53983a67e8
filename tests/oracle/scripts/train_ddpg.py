"""DDPG whose target networks read moving averages through a custom getter."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()


def actor(s, reuse=None, custom_getter=None):
    options = {"trainable": reuse is None}
    with tf.variable_scope("Actor", reuse=reuse, custom_getter=custom_getter):
        net = tf.layers.dense(s, 8, activation=tf.nn.relu, name="l1", **options)
        return tf.multiply(tf.layers.dense(net, 2, tf.nn.tanh, name="a", **options), [2.0, 1.0])


def critic(s, a, reuse=None, custom_getter=None):
    options = {"trainable": reuse is None}
    with tf.variable_scope("Critic", reuse=reuse, custom_getter=custom_getter):
        w_s, w_a = (
            tf.get_variable("w_s", [3, 8], **options),
            tf.get_variable("w_a", [2, 8], **options),
        )
        b = tf.get_variable("b", [1, 8], **options)
        return tf.layers.dense(tf.nn.relu(tf.matmul(s, w_s) + tf.matmul(a, w_a) + b), 1, **options)


def averaged(getter, name, *args, **kwargs):
    return ema.average(getter(name, *args, **kwargs))


S, S_next = tf.placeholder(tf.float32, [None, 3], "s"), tf.placeholder(tf.float32, [None, 3], "s_")
R = tf.placeholder(tf.float32, [None, 1], "r")
action = actor(S)
q = critic(S, action)
actor_params = tf.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES, scope="Actor")
critic_params = tf.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES, scope="Critic")
ema = tf.train.ExponentialMovingAverage(decay=0.8)
soft_update = [ema.apply(actor_params), ema.apply(critic_params)]
q_next = critic(S_next, actor(S_next, True, averaged), True, averaged)

actor_loss = -tf.reduce_mean(q)
train_actor = tf.train.AdamOptimizer(0.01).minimize(actor_loss, var_list=actor_params)
td_error = tf.losses.mean_squared_error(labels=R + 0.9 * q_next, predictions=q)
train_critic = tf.train.AdamOptimizer(0.02).minimize(td_error, var_list=critic_params)

sess = tf.Session()
initialize(sess)
sess.run([tf.assign(ema.average(v), v) for v in actor_params + critic_params])
actor_losses, td_errors = [], []
for _ in range(STEPS):
    states = rng.randn(8, 3)
    actions = np.clip(sess.run(action, {S: states}) + 0.3 * rng.randn(8, 2), -2, 2)
    rewards = -np.sum((actions - states[:, :2]) ** 2, 1, keepdims=True)
    actor_losses.append(sess.run([train_actor, actor_loss], {S: states})[1])
    # A run of its own: in the critic's, TensorFlow would race it against the reads.
    sess.run(soft_update)
    feed = {S: states, action: actions, R: rewards, S_next: np.roll(states, 1, 1)}
    td_errors.append(sess.run([train_critic, td_error], feed)[1])
report(actor=actor_losses, critic=td_errors)
