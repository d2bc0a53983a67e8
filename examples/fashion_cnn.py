"""Train a small convolutional network on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""

import argparse

import numpy as np
from tqdm import trange

import headrace as hr
from headrace.compat.v1.examples.tutorials.mnist import input_data

BATCH = 100


def network(images, training):
    x = images
    for channels in (32, 64):
        x = hr.layers.conv2d(x, channels, 3, padding="same", use_bias=False)
        x = hr.layers.max_pooling2d(x, 2, 2)
        x = hr.nn.relu(hr.layers.batch_normalization(x, momentum=0.9, training=training))
    x = hr.layers.dropout(hr.layers.flatten(x), 0.25, training=training)
    x = hr.layers.dropout(hr.layers.dense(x, 256, hr.nn.relu), 0.25, training=training)
    return hr.layers.dense(x, 10)


def plot(path, losses):
    import matplotlib.pyplot as plt

    plt.semilogy(np.convolve(losses, np.full(50, 1 / 50), "valid"))
    plt.gca().set(xlabel="step", ylabel="training loss, mean of 50 steps")
    plt.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder",
        nargs="?",
        default="/usr/share/datasets/fashion-mnist",
        help="of the four IDX files (default: Debian's dataset-fashion-mnist)",
    )
    parser.add_argument("--steps", type=int, default=6000, help="600 are an epoch (default: 6000)")
    parser.add_argument("--plot", metavar="FILE", help="draw the training loss")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    hr.set_random_seed(0)
    try:
        data = input_data.read_data_sets(options.folder, reshape=False, validation_size=0)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    images, labels = hr.placeholder(hr.float32, [None, 28, 28, 1]), hr.placeholder(hr.int32, [None])
    training = hr.placeholder_with_default(False, [])
    logits = network(images, training)
    loss = hr.losses.sparse_softmax_cross_entropy(labels, logits)
    step = hr.train.get_or_create_global_step()
    optimizer = hr.train.AdamOptimizer(hr.train.cosine_decay(2e-3, step, options.steps))
    train = hr.group(optimizer.minimize(loss, step), hr.get_collection(hr.GraphKeys.UPDATE_OPS))

    with hr.Session() as session:
        session.run(hr.global_variables_initializer())
        losses = []
        for _ in (progress := trange(options.steps, desc="training", unit="step")):
            x, y = data.train.next_batch(BATCH)
            losses.append(session.run([loss, train], {images: x, labels: y, training: True})[0])
            progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
        parts = np.array_split(data.test.images, -(-data.test.num_examples // BATCH))
        found = np.concatenate([session.run(logits, {images: part}).argmax(1) for part in parts])
    print(f"test accuracy: {np.mean(found == data.test.labels):.4f}")
    if options.plot:
        plot(options.plot, losses)


if __name__ == "__main__":
    main()
