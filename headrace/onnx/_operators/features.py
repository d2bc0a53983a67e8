"""Preparing features for classical models: picking, thresholds, labels and n-gram counts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._building import elementwise
from ..._importing.refusals import unsupported
from ..._importing.sizes import choose, positions, rank, sizes, vector
from ..._ops.arrays import searchsorted
from ..._src.graph import ops
from ..._src.graph.tensor import Tensor
from ..._src.shape import dtypes
from ..._src.shape.spec import Array
from ..._src.shape.strings import as_strings
from .common import Node, converts

_LISTS = {"floats": np.float32, "int64s": np.int64, "strings": object, "tensor": None}


def _looked_up(x: Tensor, keys: Array) -> Tensor:
    """The last position of each element among the keys, or else their number. NaN matches NaN."""
    if dtypes.as_dtype(keys.dtype) is not x.dtype:
        raise ValueError(f"its keys are not of its operand's type, {x.dtype}")
    missing = len(keys)
    if x.dtype is dtypes.string:
        table = {key: n for n, key in enumerate(as_strings(keys))}
        return elementwise("Lookup", lambda key: table.get(key, missing), dtypes.int64, x)
    is_nan = keys != keys
    order = np.argsort(keys, kind="stable")[: missing - is_nan.sum()]
    found = ops.fill(ops.shape(x), np.int64(missing))
    if order.size:
        after = searchsorted(keys[order], ops.reshape(x, [-1]), "right")
        nearest = ops.reshape(ops.gather(order, ops.maximum(after - 1, 0)), ops.shape(x))
        found = ops.where_v2(ops.equal(ops.gather(keys, nearest), x), nearest, found)
    if is_nan.any():
        found = ops.where_v2(ops.is_nan(x), np.flatnonzero(is_nan)[-1], found)
    return found


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def _picked_features(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return ops.gather(x[None] if rank(x) == 1 else x, ops.reshape(indices, [-1]), axis=-1)


@converts("ai.onnx.ml.Binarizer")
def _binarized(node: Node, x: Tensor, *, threshold: float) -> Tensor:
    real = x if x.dtype.is_floating else ops.cast(x, dtypes.float64)
    return ops.cast(real > threshold, x.dtype)


@converts("ai.onnx.ml.LabelEncoder")
def _encoded_labels(node: Node, x: Tensor, **attributes: Any) -> Tensor:
    def listed(side: str) -> Array:
        given = [kind for kind in _LISTS if f"{side}_{kind}" in attributes]
        if len(given) != 1:
            raise ValueError(f"it needs one list of {side}, but has {len(given)}")
        return np.asarray(attributes[f"{side}_{given[0]}"], _LISTS[given[0]]).reshape(-1)

    keys, values = listed("keys"), listed("values")
    if len(keys) != len(values):
        raise ValueError(f"it has {len(keys)} keys but {len(values)} values")
    kind = {"f": "float", "O": "string"}.get(values.dtype.kind, "int64")
    default = np.asarray(
        attributes.get("default_tensor", attributes[f"default_{kind}"]), values.dtype
    )
    return ops.gather(np.concatenate([values, default.reshape(1)]), _looked_up(x, keys))


def _matches(tokens: Tensor, words: int, grams: Array, distances: Tensor) -> Tensor:
    """Which n-gram is at each [row, distance, start], or -1. Tokens are numbers up to `words`.

    The prefixes of the n-grams are numbered afresh at each length, so that no code can overflow.
    """
    length = sizes(tokens)[1]
    padded = ops.pad(tokens, [(0, 0), (0, 1)], constant_values=words)
    prefixes, found = np.zeros(len(grams), np.int64), ops.constant(0, dtypes.int64)
    for n, wanted in enumerate(grams.T):
        places = ops.minimum(positions(length) + n * distances[:, None], length)
        codes, prefixes = np.unique(prefixes * (words + 1) + wanted, return_inverse=True)
        found = _looked_up(found * (words + 1) + ops.gather(padded, places, axis=1), codes)
    table = np.full(prefixes.max() + 2, -1, np.int64)
    table[prefixes] = np.arange(len(grams))
    return ops.gather(table, found)


@converts("TfIdfVectorizer")
def _gram_counts(
    node: Node,
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    if mode not in ("TF", "IDF", "TFIDF"):
        unsupported(f"the mode '{mode}'")
    if rank(x) not in (1, 2) or min(max_skip_count, *ngram_indexes) < 0:
        raise ValueError("it needs 1 or 2 axes, and no negative skip count or index")
    is_text = x.dtype is dtypes.string
    pool = np.array(pool_strings, object) if is_text else np.array(pool_int64s, np.int64)
    words, numbers = np.unique(pool, return_inverse=True)
    tokens = _looked_up(x if is_text else ops.cast(x, dtypes.int64), words)
    tokens = tokens[None] if rank(x) == 1 else tokens
    batch, length = sizes(tokens)
    counts = []  # each is [n-grams of one length, batch]
    for n, (start, end) in enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1):
        grams = numbers[start:end].reshape(-1, n)
        shape = vector([len(grams), batch])
        if not (len(grams) and min_gram_length <= n <= max_gram_length):
            counts.append(ops.zeros(shape))
            continue
        # No skip is longer than the row, and a single word has none.
        distances = 1 if n == 1 else choose(length > max_skip_count, max_skip_count + 1, length)
        found = _matches(tokens, len(words), grams, positions(distances) + 1)
        ids = found * batch + positions(batch)[:, None, None]  # negative where none is found
        ones = ops.ones_like(ids, dtypes.float32)
        counts.append(ops.reshape(ops.unsorted_segment_sum(ones, ids, len(grams) * batch), shape))
    y = ops.ensure_shape(ops.concat(counts, 0), [len(ngram_indexes), None])
    y = ops.minimum(y, 1) if mode == "IDF" else y
    if weights and mode != "TF":
        y *= np.array(weights, np.float32).reshape(len(ngram_indexes), 1)
    y = ops.unsorted_segment_sum(y, np.array(ngram_indexes), max(ngram_indexes) + 1)
    return y[:, 0] if rank(x) == 1 else ops.transpose(y, [1, 0])
