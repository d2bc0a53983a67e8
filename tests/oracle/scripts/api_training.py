"""Optimizers, schedules and moving averages."""

import numpy as np
import tensorflow.compat.v1 as tf
from table import (
    case,
    cases,
    fed,
    feeds,
    names,
    raises,
    run_cases,
    started,
    x,
)

tf.disable_v2_behavior()

train = tf.train
OPTIMIZERS = {
    "sgd": lambda: train.GradientDescentOptimizer(0.1),
    "momentum": lambda: train.MomentumOptimizer(0.1, 0.9),
    "nesterov": lambda: train.MomentumOptimizer(0.1, momentum=0.9, use_nesterov=True),
    "rmsprop": lambda: train.RMSPropOptimizer(0.1),
    "rmsprop_momentum": lambda: train.RMSPropOptimizer(0.1, decay=0.8, momentum=0.5, epsilon=0.1),
    "rmsprop_centered": lambda: train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
    "adagrad": lambda: train.AdagradOptimizer(0.1),
    "adagrad_started": lambda: train.AdagradOptimizer(0.1, initial_accumulator_value=2.0),
    "adadelta": lambda: train.AdadeltaOptimizer(1.0, rho=0.9, epsilon=1e-2),
    "adam": lambda: train.AdamOptimizer(0.1),
    "adam_tuned": lambda: train.AdamOptimizer(fed(0.1), beta1=0.5, beta2=0.9, epsilon=0.1),
}
# Rows repeat within a step, sit out later steps, and the last is never looked up.
LOOKUPS = [[0, 2, 0, 0], [1, 1], [2, 0, 1]]


def lookup():
    table, ids = tf.get_variable("table", [4, 2]), tf.placeholder(tf.int32, [None])
    return table, ids, tf.reduce_sum((tf.nn.embedding_lookup(table, ids) - [1.0, -0.5]) ** 2)


def after(step, ids=None):
    """Every variable after three steps."""
    sess = started()
    for rows in LOOKUPS:
        sess.run(step, feeds if ids is None else {**feeds, ids: rows})
    return sess.run(tf.global_variables())


def bowl():
    return tf.reduce_sum((tf.get_variable("w", [3]) - [1.0, -2.0, 0.5]) ** 2)


for name, make in OPTIMIZERS.items():

    def sparse(make=make):
        _, ids, loss = lookup()
        return after(make().minimize(loss), ids)

    cases(**{name: lambda make=make: after(make().minimize(bowl())), f"{name}_rows": sparse})


@case
def rows_and_dense_gradient():
    table, ids, loss = lookup()
    return after(train.MomentumOptimizer(0.1, 0.9).minimize(loss + tf.nn.l2_loss(table)), ids)


@case
def rows_looked_up_twice():
    table, ids, loss = lookup()
    loss += tf.reduce_sum(tf.gather(table, ids[:1]))
    return after(train.RMSPropOptimizer(0.1).minimize(loss), ids)


@case
def rows_gradient():
    table, ids, loss = lookup()
    feeds[ids] = LOOKUPS[0]
    (grad,) = tf.gradients(loss, table)
    fetched = started().run(grad, feeds)
    return isinstance(grad, tf.IndexedSlices), fetched.values, fetched.indices


@case
def rows_global_norm():
    table, ids, loss = lookup()
    feeds[ids] = LOOKUPS[0]
    return started().run(tf.global_norm(tf.gradients(loss, table)), feeds)


for name, clip in {
    "global_norm": lambda grad: tf.clip_by_global_norm([grad], 1.0)[0][0],
    "norm": lambda grad: tf.clip_by_norm(grad, 1.0),
    "value": lambda grad: tf.clip_by_value(grad, -1.0, 1.0),
}.items():

    def clipped(clip=clip):
        (_, ids, loss), optimizer = lookup(), train.MomentumOptimizer(0.1, 0.9)
        pairs = [(clip(grad), v) for grad, v in optimizer.compute_gradients(loss)]
        return after(optimizer.apply_gradients(grads_and_vars=pairs), ids)

    cases(**{f"rows_clipped_by_{name}": clipped})


@case
def minimize_some():
    used, frozen, _ = (tf.get_variable(name, [2]) for name in ("used", "frozen", "unused"))
    loss, optimizer = tf.reduce_sum(used * frozen), train.AdamOptimizer(0.1)
    missing = [grad is None for grad, _ in optimizer.compute_gradients(loss)]
    step = optimizer.minimize(loss, var_list=[used], global_step=train.get_or_create_global_step())
    return missing, after(step)


@case
def minimize_nothing():
    tf.get_variable("w", [2])
    return raises(ValueError, train.GradientDescentOptimizer(0.1).minimize, x())


@case
def loss_before_update():
    loss = bowl()
    step, sess = train.GradientDescentOptimizer(0.1).minimize(loss), started()
    return [sess.run([step, loss])[1] for _ in range(3)]


@case
def slots():
    loss, optimizer = bowl(), train.AdamOptimizer()
    optimizer.minimize(loss)
    slot = optimizer.get_slot(tf.trainable_variables()[0], "v")
    return optimizer.get_slot_names(), slot.name, names(optimizer.variables())


@case
def slot_names_in_scopes():
    with tf.variable_scope("net"):
        loss = bowl()
    with tf.variable_scope("train"):
        train.AdamOptimizer().minimize(loss)
    with tf.name_scope("again"):
        train.AdamOptimizer().minimize(loss)
    train.AdamOptimizer().minimize(loss)
    train.RMSPropOptimizer(0.1, name="RMSPropA").minimize(loss)


@case
def global_step():
    before, step = train.get_global_step(), train.get_or_create_global_step()
    same = train.get_global_step() is step, train.get_or_create_global_step() is step
    return before, same, step, train.global_step(started(), step), len(tf.trainable_variables())


@case
def global_step_by_name():
    step = tf.Variable(3, name="global_step", trainable=False)
    return train.get_global_step().name == step.name


def schedule(function):
    step = tf.placeholder(tf.int32, [])
    rate, sess = function(step), tf.Session()
    return np.array([sess.run(rate, {step: value}) for value in (0, 1, 4, 5, 6, 10, 17)])


for name, function in {
    "exponential_decay": lambda s: train.exponential_decay(0.5, s, 5, 0.7),
    "exponential_staircase": lambda s: train.exponential_decay(
        learning_rate=0.5, global_step=s, decay_steps=5, decay_rate=0.7, staircase=True
    ),
    "piecewise_constant": lambda s: train.piecewise_constant(s, [4, 10], [1.0, 0.5, 0.1]),
    "polynomial_decay": lambda s: train.polynomial_decay(0.5, s, 10, 0.1, power=2.0),
    "polynomial_cycle": lambda s: train.polynomial_decay(0.5, s, 5, cycle=True),
    "inverse_time_decay": lambda s: train.inverse_time_decay(0.5, s, 5, 0.7),
    "natural_exp_decay": lambda s: train.natural_exp_decay(0.5, s, 5, 0.7, staircase=True),
    "cosine_decay": lambda s: train.cosine_decay(0.5, s, 10, alpha=0.1),
    "cosine_decay_restarts": lambda s: train.cosine_decay_restarts(0.5, s, 3, m_mul=0.5),
}.items():
    cases(**{name: lambda function=function: schedule(function)})


@case
def schedule_reads_the_earlier_step():
    step = train.get_or_create_global_step()
    optimizer = train.GradientDescentOptimizer(train.exponential_decay(0.2, step, 1, 0.5))
    return after(optimizer.minimize(bowl(), global_step=step))


def averaged(ema):
    # Not trainable, so that the average starts from the value that the variable starts from.
    v = tf.Variable([1.0, 2.0], name="v", trainable=False)
    change, update, sess = tf.assign(v, v * 2), ema.apply([v]), started()
    for _ in range(3):
        sess.run(change), sess.run(update)
    return sess.run(ema.average(v)), ema.average_name(v), sorted(ema.variables_to_restore())


def averaged_tensor(**options):
    ema, a = train.ExponentialMovingAverage(0.5, **options), tf.identity(x(2), name="a")
    return after(ema.apply([a])), ema.average(x(1))


cases(
    ema=lambda: averaged(train.ExponentialMovingAverage(decay=0.9)),
    ema_num_updates=lambda: averaged(
        train.ExponentialMovingAverage(0.9, num_updates=tf.constant(5))
    ),
    ema_of_tensor=averaged_tensor,
    ema_zero_debias=lambda: averaged_tensor(zero_debias=True),
)


run_cases()
