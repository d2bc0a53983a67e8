"""A Runge-Kutta PINN for the Allen-Cahn equation, whose gradients nest five deep."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()

STAGES, POINTS, DT = 3, 10, 0.5
sizes = [1, 8, 8, STAGES + 1]
weights, biases = [], []
for before, after in zip(sizes[:-1], sizes[1:], strict=True):  # noqa: RUF007
    deviation = np.sqrt(2 / (before + after))
    weights.append(tf.Variable(tf.truncated_normal([before, after], stddev=deviation)))
    biases.append(tf.Variable(tf.zeros([1, after], dtype=tf.float32), dtype=tf.float32))
tableau = np.float32(rng.rand(STAGES + 1, STAGES) / STAGES)
lower, upper = np.array([-1.0]), np.array([1.0])


def network(x):
    h = 2.0 * (x - lower) / (upper - lower) - 1.0
    for w, b in zip(weights[:-1], biases[:-1], strict=True):
        h = tf.tanh(tf.add(tf.matmul(h, w), b))
    return tf.add(tf.matmul(h, weights[-1]), biases[-1])


def forward_derivative(u, x, dummy):
    """Reverse mode twice, the second time with respect to grad_ys, is forward mode."""
    return tf.gradients(tf.gradients(u, x, grad_ys=dummy)[0], dummy)[0]


x, u0 = (tf.placeholder(tf.float32, shape=(None, 1)) for _ in range(2))
edges = tf.placeholder(tf.float32, shape=(None, 1))
dummy = tf.placeholder(tf.float32, shape=(None, STAGES))
edge_dummy = tf.placeholder(tf.float32, shape=(None, STAGES + 1))

u1 = network(x)
u = u1[:, :-1]
u_xx = forward_derivative(forward_derivative(u, x, dummy), x, dummy)
earlier = u1 - DT * tf.matmul(5.0 * u - 5.0 * u**3 + 0.1 * u_xx, tableau.T)
edge = network(edges)
edge_x = forward_derivative(edge, edges, edge_dummy)
loss = (
    tf.reduce_sum(tf.square(u0 - earlier))
    + tf.reduce_sum(tf.square(edge[0, :] - edge[1, :]))
    + tf.reduce_sum(tf.square(edge_x[0, :] - edge_x[1, :]))
)
train_op = tf.train.AdamOptimizer(0.005).minimize(loss)

points = rng.uniform(-1, 1, (POINTS, 1))
feed = {x: points, u0: points**2 * np.cos(np.pi * points), edges: np.vstack([lower, upper])}
feed |= {dummy: np.ones((POINTS, STAGES)), edge_dummy: np.ones((2, STAGES + 1))}
sess = tf.Session(config=tf.ConfigProto(allow_soft_placement=True, log_device_placement=False))
initialize(sess)
losses = [sess.run([train_op, loss], feed)[1] for _ in range(STEPS)]
report(loss=losses, u_xx=sess.run(u_xx, feed)[:3])
