"""TRPO by Hessian-vector products, with a value function that a subclassed optimizer fits."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()


def flatten(tensors):
    return tf.concat([tf.reshape(t, (-1,)) for t in tensors], axis=0)


def unflatten(flat, like):
    parts = tf.split(flat, [int(np.prod(v.shape.as_list())) for v in like])
    return [tf.reshape(part, v.shape) for part, v in zip(parts, like, strict=True)]


class AveragingAdam(tf.train.AdamOptimizer):
    """Hands the gradient to Python, as one would to average it over processes."""

    def __init__(self, **kwargs):
        self.applied = 0
        tf.train.AdamOptimizer.__init__(self, **kwargs)

    def compute_gradients(self, loss, var_list, **kwargs):
        pairs = super().compute_gradients(loss, var_list, **kwargs)
        grads, params = zip(*[(g, v) for g, v in pairs if g is not None], strict=True)
        flat = flatten(grads)
        buffer = np.zeros(flat.shape, np.float32)

        def average(gradient):
            np.divide(gradient, 2, out=buffer)
            return buffer

        averaged = tf.py_func(average, [flat], tf.float32)
        averaged.set_shape(flat.shape)
        return list(zip(unflatten(averaged, params), params, strict=True))

    def apply_gradients(self, grads_and_vars, global_step=None, name=None):
        def count():
            self.applied += 1
            return np.int64(self.applied)

        with tf.control_dependencies([super().apply_gradients(grads_and_vars, global_step, name)]):
            return tf.group(tf.py_func(count, [], tf.int64))


def mlp(x, sizes):
    for size in sizes[:-1]:
        x = tf.layers.dense(x, units=size, activation=tf.tanh)
    return tf.layers.dense(x, units=sizes[-1])


x, a, old_mu = (tf.placeholder(dtype=tf.float32, shape=(None, n)) for n in (3, 2, 2))
advantage, ret, old_logp = (tf.placeholder(dtype=tf.float32, shape=(None,)) for _ in range(3))
old_log_std = tf.placeholder(tf.float32, (2,))
with tf.variable_scope("pi"):
    mu = mlp(x, [6, 2])
    log_std = tf.get_variable(name="log_std", initializer=-0.5 * np.ones(2, dtype=np.float32))
with tf.variable_scope("v"):
    value = tf.squeeze(mlp(x, [6, 1]), axis=1)
logp = -0.5 * (((a - mu) / tf.exp(log_std)) ** 2 + 2 * log_std + np.log(2 * np.pi))
logp = tf.reduce_sum(logp, axis=1)
ratio = ((old_mu - mu) ** 2 + tf.exp(2 * log_std)) / tf.exp(2 * old_log_std)
kl = tf.reduce_mean(tf.reduce_sum(0.5 * (ratio - 1) + old_log_std - log_std, axis=1))
pi_loss = -tf.reduce_mean(tf.exp(logp - old_logp) * advantage)
v_loss = tf.reduce_mean((ret - value) ** 2)
optimizer = AveragingAdam(learning_rate=0.02)
train_v = optimizer.minimize(v_loss)

params = [v for v in tf.global_variables() if v.name.startswith("pi/")]
gradient = flatten(tf.gradients(xs=params, ys=pi_loss))
kl_gradient = flatten(tf.gradients(xs=params, ys=kl))
vector = tf.placeholder(tf.float32, shape=kl_gradient.shape)
product = flatten(tf.gradients(tf.reduce_sum(kl_gradient * vector), params)) + 0.5 * vector
get_params = flatten(params)
set_params = tf.group([tf.assign(*p) for p in zip(params, unflatten(vector, params), strict=True)])


def conjugate_gradient(times, b):
    solution, residual, direction = np.zeros_like(b), b, b
    for _ in range(4):
        moved, size = times(direction), residual @ residual
        alpha = size / (direction @ moved)
        solution, residual = solution + alpha * direction, residual - alpha * moved
        direction = residual + (residual @ residual) / size * direction
    return solution


sess = tf.Session()
initialize(sess)
feed, series = {}, []
for _ in range(STEPS):
    feed[x] = rng.randn(24, 3)
    feed[old_mu], feed[old_log_std], estimate = sess.run([mu, log_std, value], {x: feed[x]})
    feed[a] = feed[old_mu] + np.exp(feed[old_log_std]) * rng.randn(24, 2)
    feed[ret] = -np.sum(np.tanh(feed[a] - feed[x][:, :2]) ** 2, axis=1)
    feed[advantage] = feed[ret] - estimate
    feed[old_logp] = sess.run(logp, {x: feed[x], a: feed[a]})
    g = sess.run(gradient, feed)
    step = conjugate_gradient(lambda v: sess.run(product, {**feed, vector: v}), g)
    sess.run(set_params, {vector: sess.run(get_params) - np.sqrt(0.04 / (step @ g)) * step})
    for _ in range(3):
        sess.run(train_v, feed)
    series.append(sess.run([pi_loss, kl, v_loss], feed))
policy, divergence, critic = np.transpose(series)
report(policy=policy, kl=divergence, value=critic, applied=optimizer.applied)
