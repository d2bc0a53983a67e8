"""Train a classifier from a folder of image files, with a subfolder for each class."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import headrace as hr

SIDE, BATCH = 12, 32


def write_digits(folder):
    """scikit-learn's handwritten digits, as PNG files."""
    try:
        from PIL import Image
        from sklearn import datasets
    except ImportError:
        raise SystemExit("this example needs headrace's `examples` and `data` extras") from None
    digits = datasets.load_digits()
    for number, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder / str(label)).mkdir(exist_ok=True)
        Image.fromarray((pixels * 255 / 16).astype(np.uint8)).save(folder / f"{label}/{number}.png")


def train_on(folder, epochs):
    kinds = (".png", ".jpg", ".jpeg", ".gif", ".bmp")
    paths = sorted(str(path) for path in folder.glob("*/*") if path.suffix.lower() in kinds)
    if len(paths) < 5:
        raise SystemExit(f"'{folder}' needs five or more images, in a subfolder for each class")
    classes = sorted({Path(path).parent.name for path in paths})
    numbers = hr.lookup.KeyValueTensorInitializer(classes, np.arange(len(classes)))
    labels_by_name = hr.lookup.StaticHashTable(numbers, -1)

    def load(path):
        image = hr.image.decode_image(hr.io.read_file(path), 3, expand_animations=False)
        image = hr.image.resize(image, [SIDE, SIDE], antialias=True) / 255
        return image, labels_by_name.lookup(hr.strings.split(path, os.sep).values[-2])

    def vary(image, label):
        larger = hr.image.resize_with_crop_or_pad(image, SIDE + 1, SIDE + 1)
        return hr.image.random_crop(larger, [SIDE, SIDE, 3]), label

    hr.set_random_seed(0)
    held_out, rest = np.split(np.random.default_rng(0).permutation(paths), [len(paths) // 5])
    files = hr.data.Dataset.from_tensor_slices
    training = files(rest).map(load).cache().shuffle(len(rest)).repeat(epochs).map(vary)
    training, testing = training.batch(BATCH).prefetch(2), files(held_out).map(load).batch(BATCH)
    iterator = hr.data.Iterator.from_structure(
        (hr.float32, hr.int64), ([None, SIDE, SIDE, 3], [None])
    )
    start_training, start_testing = map(iterator.make_initializer, (training, testing))

    images, labels = iterator.get_next()
    features = hr.layers.max_pooling2d(hr.layers.conv2d(images, 32, 3, activation=hr.nn.relu), 2, 2)
    logits = hr.layers.dense(hr.layers.flatten(features), len(classes))
    loss = hr.losses.sparse_softmax_cross_entropy(labels, logits)
    train = hr.train.AdamOptimizer(5e-3).minimize(loss)
    is_right = hr.equal(hr.argmax(logits, 1), labels)

    with hr.Session() as session:

        def through(start, fetch):
            session.run(start)
            try:
                while True:
                    yield session.run(fetch)
            except hr.errors.OutOfRangeError:
                return

        session.run([hr.global_variables_initializer(), hr.lookup.tables_initializer()])
        losses = [value for value, _ in through(start_training, [loss, train])]
        print(f"training loss: {losses[0]:.5f} at the first step, {losses[-1]:.5f} at the last")
        print(f"test accuracy: {np.concatenate(list(through(start_testing, is_right))).mean():.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="default: digits, written for the run")
    parser.add_argument("--epochs", type=int, default=8, help="passes over the files (default: 8)")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    with tempfile.TemporaryDirectory() as scratch:
        if options.folder is None:
            write_digits(Path(scratch))
        train_on(options.folder or Path(scratch), options.epochs)


if __name__ == "__main__":
    main()
