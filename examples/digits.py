"""Train a classifier on scikit-learn's 8x8 handwritten digits."""

import argparse

import numpy as np
from tqdm import trange

import headrace as hr

BATCH = 64


def load_digits(random):
    """Training and held-out images, each with their labels."""
    try:
        from sklearn import datasets
    except ImportError:
        raise SystemExit(
            "this example needs scikit-learn: install headrace's `examples` extra"
        ) from None
    images, labels = datasets.load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    held_out, rest = np.split(random.permutation(len(images)), [len(images) // 5])
    return (images[rest], labels[rest]), (images[held_out], labels[held_out])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500, help="training steps (default: 1500)")
    parser.add_argument("--seed", type=int, default=0, help="for the split, weights and batches")
    options = parser.parse_args()
    if options.steps < 1 or options.seed < 0:
        parser.error("--steps must be at least 1, and --seed at least 0")
    random = np.random.default_rng(options.seed)
    (images, labels), (test_images, test_labels) = load_digits(random)

    hr.set_random_seed(options.seed)
    x, y = hr.placeholder(hr.float32, [None, 64]), hr.placeholder(hr.int32, [None])
    drop = hr.placeholder_with_default(0.0, [])
    hidden = hr.nn.dropout(hr.layers.dense(x, 128, hr.nn.relu), rate=drop)
    logits = hr.layers.dense(hr.layers.dense(hidden, 64, hr.nn.relu), 10)
    loss = hr.reduce_mean(hr.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=logits))
    train = hr.train.AdamOptimizer(2e-3).minimize(loss)
    correct = hr.equal(hr.argmax(logits, 1, output_type=hr.int32), y)
    accuracy = hr.reduce_mean(hr.cast(correct, hr.float32))

    with hr.Session() as session:
        session.run(hr.global_variables_initializer())
        plan = session.explain([loss, train], {x: images[:BATCH], y: labels[:BATCH], drop: 0.3})
        detail = f"{len(plan.kernels)} kernels" if plan.kernels else plan.op_by_op[0].reason
        print(f"device: {session.device}, tier: {plan.tier} ({detail})", flush=True)
        losses = []
        with trange(options.steps, desc="training", unit="step") as progress:
            for step in progress:
                batch = random.integers(len(images), size=BATCH)
                value, _ = session.run(
                    [loss, train], {x: images[batch], y: labels[batch], drop: 0.3}
                )
                losses.append(value)
                if step % 100 == 0:
                    progress.set_postfix(loss=f"{value:.3f}", refresh=False)
        print(f"training loss: {losses[0]:.5f} at the first step, {losses[-1]:.5f} at the last")
        print(f"test accuracy: {session.run(accuracy, {x: test_images, y: test_labels}):.3f}")


if __name__ == "__main__":
    main()
