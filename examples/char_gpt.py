"""Train a small GPT on the characters of a text file, and let it write."""

import argparse
from pathlib import Path

import numpy as np
from tqdm import trange

import headrace as hr

BATCH, CONTEXT, WIDTH, HEADS, LAYERS = 16, 64, 128, 4, 2


def norm(x, name):
    mean, variance = hr.nn.moments(x, [-1], keepdims=True)
    scale = hr.get_variable(name, [WIDTH], initializer=hr.ones_initializer)
    return (x - mean) * hr.rsqrt(variance + 1e-5) * scale


def block(x):
    parts = hr.split(hr.layers.dense(norm(x, "before_attention"), 3 * WIDTH, name="qkv"), 3, -1)
    heads = [hr.reshape(part, [-1, CONTEXT, HEADS, WIDTH // HEADS]) for part in parts]
    mixed = hr.nn.scaled_dot_product_attention(
        *[hr.transpose(head, [0, 2, 1, 3]) for head in heads], is_causal=True
    )
    x += hr.layers.dense(
        hr.reshape(hr.transpose(mixed, [0, 2, 1, 3]), hr.shape(x)), WIDTH, name="mix"
    )
    wide = hr.layers.dense(norm(x, "before_mlp"), 4 * WIDTH, hr.nn.gelu, name="up")
    return x + hr.layers.dense(wide, WIDTH, name="down")


def gpt(tokens, vocabulary):
    with hr.variable_scope("gpt", initializer=hr.random_normal_initializer(stddev=0.04)):
        x = hr.nn.embedding_lookup(hr.get_variable("tokens", [vocabulary, WIDTH]), tokens)
        x += hr.get_variable("places", [CONTEXT, WIDTH])
        for layer in range(LAYERS):
            with hr.variable_scope(f"layer{layer}"):
                x = block(x)
        return hr.layers.dense(norm(x, "before_head"), vocabulary, name="head")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--steps", type=int, default=2000, help="training steps (default: 2000)")
    parser.add_argument(
        "--length", type=int, default=400, help="characters to write (default: 400)"
    )
    options = parser.parse_args()
    try:
        text = options.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.text} as UTF-8 text: {error}")
    if len(text) <= CONTEXT or options.steps < 1:
        parser.error(
            f"the text needs more than {CONTEXT} characters, and --steps must be at least 1"
        )
    alphabet, codes = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)

    hr.set_random_seed(0)
    tokens, following = (hr.placeholder(hr.int32, [None, CONTEXT]) for _ in range(2))
    logits = gpt(tokens, len(alphabet))
    loss = hr.losses.sparse_softmax_cross_entropy(following, logits)
    step = hr.train.get_or_create_global_step()
    rate = hr.train.cosine_decay(3e-3, step, options.steps, alpha=0.1)
    train = hr.train.AdamWOptimizer(0.1 * rate, rate, beta2=0.99).minimize(loss, step)
    choice = hr.multinomial(logits[:, -1] / 0.8, 1)[0, 0]

    random = np.random.default_rng(0)
    with hr.Session() as session:
        session.run(hr.global_variables_initializer())
        for _ in (progress := trange(options.steps, desc="training", unit="step")):
            rows = codes[
                random.integers(len(codes) - CONTEXT, size=(BATCH, 1)) + np.arange(CONTEXT + 1)
            ]
            value, _ = session.run([loss, train], {tokens: rows[:, :-1], following: rows[:, 1:]})
            progress.set_postfix(loss=f"{value:.3f}", refresh=False)
        written = list(codes[:CONTEXT])
        for _ in range(options.length):
            written.append(session.run(choice, {tokens: [written[-CONTEXT:]]}))
    print("".join(map(chr, alphabet[written])))
    print(f"training loss: {value:.3f}")


if __name__ == "__main__":
    main()
