"""A Wasserstein GAN with a gradient penalty."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()


def generator(z):
    with tf.variable_scope("generator"):
        return tf.layers.dense(tf.layers.dense(z, 16, activation=tf.nn.relu), 16, tf.tanh)


def critic(x, reuse=False):
    with tf.variable_scope("critic", reuse=reuse):
        net = tf.layers.conv2d(tf.reshape(x, [-1, 4, 4, 1]), 4, 3, 2, "same", name="conv")
        net = tf.layers.flatten(tf.maximum(0.2 * net, net))
        net = tf.layers.dense(net, 8, tf.nn.softplus, name="hidden")
        # A last bias would have a gradient of pure rounding, which Adam would magnify.
        return tf.layers.dense(net, 1, use_bias=False, name="score")


real = tf.placeholder(tf.float32, shape=[None, 16])
z = tf.placeholder(tf.float32, shape=[None, 4])
alpha = tf.placeholder(tf.float32, shape=[None, 1])
fake = generator(z)
real_score, fake_score = critic(real), critic(fake, reuse=True)
between = real + alpha * (fake - real)
gradient = tf.gradients(critic(between, reuse=True), [between])[0]
slopes = tf.sqrt(tf.reduce_sum(tf.square(gradient), reduction_indices=[1]))
d_loss = tf.reduce_mean(fake_score) - tf.reduce_mean(real_score)
d_loss += 10 * tf.reduce_mean((slopes - 1.0) ** 2)
g_loss = -tf.reduce_mean(fake_score)

d_vars = [v for v in tf.trainable_variables() if v.name.startswith("critic")]
g_vars = tf.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES, scope="generator")
d_step = tf.train.AdamOptimizer(5e-3, beta1=0.5, beta2=0.9).minimize(d_loss, var_list=d_vars)
g_step = tf.train.AdamOptimizer(5e-3, beta1=0.5, beta2=0.9).minimize(g_loss, var_list=g_vars)

sess = tf.Session()
initialize(sess)
d_losses, g_losses = [], []
for _ in range(STEPS):
    for _ in range(2):
        data = np.sin(rng.rand(8, 1) * np.arange(16))
        _, d = sess.run([d_step, d_loss], {real: data, z: rng.randn(8, 4), alpha: rng.rand(8, 1)})
    d_losses.append(d)
    g_losses.append(sess.run([g_step, g_loss], {z: rng.randn(8, 4)})[1])
report(critic=d_losses, generator=g_losses)
