"""A GPT that trains, and then samples in a while_loop whose tokens and cache grow."""

import numpy as np
import tensorflow.compat.v1 as tf
from common import STEPS, initialize, report, rng

tf.disable_v2_behavior()

VOCABULARY, CONTEXT, WIDTH, HEADS, LAYERS, NEW = 13, 12, 8, 2, 2, 6


def sizes(x):
    """Static sizes where they are known, and tensors elsewhere."""
    return [tf.shape(x)[i] if n is None else n for i, n in enumerate(x.shape.as_list())]


def normalize(x, scope):
    with tf.variable_scope(scope):
        width = x.shape[-1].value
        gamma = tf.get_variable("gamma", [width], initializer=tf.constant_initializer(1))
        beta = tf.get_variable("beta", [width], initializer=tf.constant_initializer(0))
        x -= tf.reduce_mean(x, axis=-1, keepdims=True)
        return gamma * x * tf.rsqrt(tf.reduce_mean(tf.square(x), -1, keep_dims=True) + 1e-5) + beta


def linear(x, scope, width):
    with tf.variable_scope(scope):
        *leading, last = sizes(x)
        w = tf.get_variable("w", [last, width], initializer=tf.random_normal_initializer(0, 0.02))
        b = tf.get_variable("b", [width], initializer=tf.zeros_initializer())
        return tf.reshape(tf.matmul(tf.reshape(x, [-1, last]), w) + b, [*leading, width])


def attend(x, cache):
    batch, time, _ = sizes(x)
    q, k, v = (
        tf.transpose(tf.reshape(part, [batch, time, HEADS, WIDTH // HEADS]), [0, 2, 1, 3])
        for part in tf.split(linear(x, "qkv", 3 * WIDTH), 3, axis=2)
    )
    fresh = tf.stack([k, v], axis=1)
    if cache is not None:
        k, v = tf.unstack(tf.concat([cache, fresh], axis=-2), axis=1)
    scores = tf.matmul(q, k, transpose_b=True) * tf.rsqrt(tf.cast(v.shape[-1].value, tf.float32))
    seen = sizes(k)[2]
    visible = tf.cast(tf.range(time)[:, None] >= tf.range(seen) - seen + time, scores.dtype)
    mixed = tf.matmul(tf.nn.softmax(scores * visible - 1e10 * (1 - visible)), v)
    mixed = tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [batch, time, WIDTH])
    return linear(mixed, "out", WIDTH), fresh


def model(tokens, cache=None):
    with tf.variable_scope("model", reuse=tf.AUTO_REUSE):
        batch, time = sizes(tokens)
        words = tf.get_variable("words", [VOCABULARY, WIDTH])
        places = tf.get_variable("places", [CONTEXT, WIDTH])
        first = 0 if cache is None else tf.shape(cache)[-2]
        positions = tf.tile(tf.expand_dims(first + tf.range(time), 0), [batch, 1])
        h = tf.gather(words, tokens) + tf.gather(places, positions)
        fresh = []
        for i, past in enumerate([None] * LAYERS if cache is None else tf.unstack(cache, axis=1)):
            with tf.variable_scope(f"h{i}"):
                mixed, keys = attend(normalize(h, "ln_1"), past)
                fresh.append(keys)
                h += mixed
                m = linear(normalize(h, "ln_2"), "up", 2 * WIDTH)
                m *= 0.5 * (1 + tf.tanh(np.sqrt(2 / np.pi) * (m + 0.044715 * tf.pow(m, 3))))
                h += linear(m, "down", WIDTH)
        return tf.einsum("btw,vw->btv", normalize(h, "ln_f"), words), tf.stack(fresh, axis=1)


def sample(prompt, k, gumbel):
    def body(i, cache, tokens):
        logits, fresh = model(tokens[:, -1:], cache)
        logits = logits[:, -1, :]
        least = tf.nn.top_k(logits, k=k)[0][:, -1, tf.newaxis]
        noisy = tf.where(logits < least, tf.ones_like(logits) * -1e10, logits) + gumbel[i]
        chosen = tf.cond(tf.equal(k, 1), lambda: logits, lambda: noisy)
        chosen = tf.argmax(chosen, axis=-1, output_type=tf.int32)[:, tf.newaxis]
        return [i + 1, tf.concat([cache, fresh], axis=-2), tf.concat([tokens, chosen], axis=1)]

    shapes = [[], [None, LAYERS, 2, HEADS, None, WIDTH // HEADS], [None, None]]
    return tf.while_loop(
        cond=lambda *_: True,
        body=body,
        loop_vars=[0, model(prompt[:, :-1])[1], prompt],
        shape_invariants=[tf.TensorShape(shape) for shape in shapes],
        maximum_iterations=NEW,
        back_prop=False,
    )[2]


text = tf.placeholder(tf.int32, [None, None])
top = tf.placeholder(tf.int32, [])
gumbel = tf.placeholder(tf.float32, [NEW, None, VOCABULARY])
logits, _ = model(text[:, :-1])
loss = tf.losses.sparse_softmax_cross_entropy(labels=text[:, 1:], logits=logits)
train_op = tf.train.AdamOptimizer(0.02).minimize(loss)
samples = sample(text, top, gumbel)


def counting(batch, time):
    return (rng.randint(VOCABULARY, size=(batch, 1)) + np.arange(time)) % VOCABULARY


with tf.Session() as sess:
    initialize(sess)
    losses = [sess.run([train_op, loss], {text: counting(4, CONTEXT)})[1] for _ in range(STEPS)]
    for _ in range(max(1, STEPS // 10)):
        feed = {text: counting(2, 3), gumbel: rng.gumbel(size=(NEW, 2, VOCABULARY))}
        greedy, top_k = (sess.run(samples, {**feed, top: k}) for k in (1, 4))
    report(loss=losses, greedy=greedy, top_k=top_k)
