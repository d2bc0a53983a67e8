"""Hash buckets. The values are TensorFlow's, so that its embeddings keep their rows."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

from .._building import elementwise, scoped, text
from .._src.graph.ops.constants import either
from .._src.graph.tensor import Tensor
from .._src.shape import dtypes
from .._src.shape.extras import require


def _buckets(kind: str, hashed: Callable[[bytes], int], input: Any, count: int) -> Tensor:
    if count < 1:
        raise ValueError(f"num_buckets must be at least 1, but is {count}")
    return elementwise(kind, lambda x: hashed(x) % int(count), dtypes.int64, text(input))


def _murmur(data: bytes) -> int:
    """MurmurHash64A. The usual libraries have only its successor."""
    factor, mask, whole = 0xC6A4A7935BD1E995, (1 << 64) - 1, len(data) // 8 * 8
    state = 0xDECAFCAFFE ^ (len(data) * factor & mask)
    for (word,) in struct.iter_unpack("<Q", data[:whole]):
        word = word * factor & mask
        state = (state ^ (word ^ word >> 47) * factor) * factor & mask
    if whole < len(data):
        state = (state ^ int.from_bytes(data[whole:], "little")) * factor & mask
    state = (state ^ state >> 47) * factor & mask
    return state ^ state >> 47


@scoped
def to_hash_bucket(
    string_tensor: Any = None, num_buckets: int = 0, name: str | None = None, input: Any = None
) -> Tensor:
    """Each string's bucket, by MurmurHash."""
    strings = either("input", input, "string_tensor", string_tensor)
    return _buckets("StringToHashBucket", _murmur, strings, num_buckets)


@scoped
def to_hash_bucket_fast(input: Any, num_buckets: int, name: str | None = None) -> Tensor:
    """Each string's bucket, by FarmHash's fingerprint."""
    hashed = require("farmhash", "data", "a hash bucket").fingerprint64
    return _buckets("StringToHashBucketFast", hashed, input, num_buckets)


@scoped
def to_hash_bucket_strong(
    input: Any, num_buckets: int, key: Sequence[int], name: str | None = None
) -> Tensor:
    """Each string's bucket, by SipHash under a key of two 64-bit integers."""
    if len(key) != 2:
        raise ValueError(f"the key is two integers, not {key!r}")
    secret = struct.pack("<2Q", *(int(half) % (1 << 64) for half in key))
    hashed = functools.partial(require("siphashc", "data", "a keyed hash bucket").siphash, secret)
    return _buckets("StringToHashBucketStrong", hashed, input, num_buckets)
