"""A variational autoencoder written with tf.distributions."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()

x = tf.placeholder(tf.float32, [None, 12], name="x")
noise = tf.placeholder(tf.float32, [None, 3], name="noise")
with tf.variable_scope("inference"):
    hidden = tf.layers.dense(inputs=x, units=10, activation=tf.nn.softplus)
    mean, raw_scale = tf.split(tf.layers.dense(hidden, 6), 2, axis=1)
posterior = tf.distributions.Normal(loc=mean, scale=1e-4 + tf.nn.softplus(raw_scale))
prior = tf.distributions.Normal(loc=np.zeros(3, np.float32), scale=np.ones(3, np.float32))
z = posterior.mean() + posterior.stddev() * noise
with tf.variable_scope("model"):
    logits = tf.layers.dense(tf.layers.dense(z, 10, tf.nn.tanh), 12)
likelihood = tf.distributions.Bernoulli(logits=logits)

kl = tf.reduce_sum(tf.distributions.kl_divergence(posterior, prior), 1)
elbo = tf.reduce_mean(tf.reduce_sum(likelihood.log_prob(x), 1) - kl)
train_op = tf.train.RMSPropOptimizer(learning_rate=0.05).minimize(-elbo)

sess = tf.InteractiveSession()
initialize(sess)
chances, elbos = rng.rand(12) ** 2, []
for _ in range(STEPS):
    feed = {x: rng.rand(16, 12) < chances, noise: rng.randn(16, 3)}
    train_op.run(feed)
    elbos.append(elbo.eval(feed))
report(elbo=elbos, decoded=tf.nn.sigmoid(logits).eval({z: [[0.5, -1, 0]]}))
