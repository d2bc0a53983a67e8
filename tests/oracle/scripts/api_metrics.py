"""Streaming metrics, each over two batches."""

import numpy as np
import tensorflow.compat.v1 as tf
from table import case, cases, fails, fed, feeds, names, rng, run_cases

tf.disable_v2_behavior()


def streamed(name, *operands, **options):
    """Each operand is a function that draws a batch."""
    inputs = [
        fed(draw(), static=[None, *draw().shape[1:]]) if callable(draw) else draw
        for draw in operands
    ]
    value, update = getattr(tf.metrics, name)(*inputs, **options)
    sess = tf.Session()
    sess.run(tf.local_variables_initializer())
    results = [sess.run(value)]
    for _ in range(2):
        batch = {x: draw() for x, draw in zip(inputs, operands, strict=True) if callable(draw)}
        results += [sess.run(update, {**feeds, **batch}), sess.run(value)]
    return results


def drawing(function, *shape):
    return lambda: function(size=(8, *shape))


def classes(count, *shape, dtype=np.int32):
    return lambda: rng.randint(count, size=(8, *shape)).astype(dtype)


def labelled(*shape):
    return fed(rng.randint(6, size=(8, *shape)), tf.int64)


chances, flags, scores = drawing(rng.uniform), classes(2), drawing(rng.normal, 5)
THRESHOLDS = [0.2, 0.5, 0.9]
OPERANDS = {
    "mean mean_tensor": [chances],
    "accuracy precision recall": [flags, flags],
    "true_positives true_negatives false_positives false_negatives": [flags, flags],
    """true_positives_at_thresholds true_negatives_at_thresholds false_positives_at_thresholds
    false_negatives_at_thresholds precision_at_thresholds recall_at_thresholds""": [
        flags,
        chances,
        THRESHOLDS,
    ],
    "mean_absolute_error mean_squared_error root_mean_squared_error": [chances, chances],
    "mean_relative_error": [chances, chances, chances],
    "mean_iou mean_per_class_accuracy": [classes(3), classes(3), 4],
    "percentage_below": [chances, 0.4],
    "auc": [flags, chances],
    "sensitivity_at_specificity specificity_at_sensitivity": [flags, chances, 0.6],
}
for group, operands in OPERANDS.items():
    for name in group.split():

        def both(name=name, operands=operands):
            if name == "mean_tensor":
                operands = [fed(chances())]
            results = streamed(name, *operands), streamed(name, *operands, weights=fed(chances()))
            return results, names(tf.local_variables())

        cases(**{name: both})
for name in ("precision_at_k", "recall_at_k", "average_precision_at_k"):

    def ranked(name=name):
        sparse = tf.SparseTensor(
            [[n // 2, n % 2] for n in range(15)], fed(rng.randint(5, size=15), tf.int64), [8, 2]
        )
        return (
            streamed(name, labelled(), scores, 2),
            streamed(name, labelled(3), scores, 2, weights=fed(chances())),
            streamed(name, sparse, scores, 3),
            names(tf.local_variables()),
        )

    cases(**{name: ranked})


@case
def curves():
    methods = "trapezoidal", "careful_interpolation", "minoring", "majoring"
    return [
        streamed("auc", flags, chances, curve=curve, summation_method=method, num_thresholds=9)
        for curve in ("ROC", "PR")
        for method in methods
    ]


@case
def collections():
    pair = tf.metrics.recall(fed([1]), fed([1]), None, ["values"], ["updates"], name="mine")
    found = tf.get_collection("values")[0], tf.get_collection("updates")[0]
    return [a is b for a, b in zip(pair, found, strict=True)], names(
        tf.get_collection("metric_variables")
    )


cases(
    mean_cosine_distance=lambda: streamed("mean_cosine_distance", scores, scores, 1),
    given_thresholds=lambda: streamed("auc", flags, chances, thresholds=[0.7, 0.3]),
    one_class=lambda: [
        streamed(name, labelled(2), scores, 2, class_id=1)
        for name in ("precision_at_k", "recall_at_k")
    ],
    top_k=lambda: [
        streamed(name, labelled(2), classes(5, 2))
        for name in ("precision_at_top_k", "recall_at_top_k")
    ],
    extra_axis=lambda: streamed("accuracy", classes(2, 1), flags, fed(np.arange(8.0)[:, None])),
    refusals=lambda: (
        fails(lambda: streamed("auc", flags, drawing(rng.normal))),
        fails(lambda: streamed("mean", scores, fed(np.ones(5)))),
        fails(lambda: streamed("mean_iou", classes(9), classes(9), 2)),
        fails(lambda: streamed("auc", flags, chances, curve="other")),
    ),
)

run_cases()
