"""Ops on strings, which run on the host. Where TensorFlow's results are ragged, these are sparse."""

from ._hashing import to_hash_bucket, to_hash_bucket_fast, to_hash_bucket_strong
from ._numbers import as_string, format, to_number
from ._splitting import (
    bytes_split,
    join,
    ngrams,
    reduce_join,
    split,
    unicode_decode,
    unicode_encode,
    unicode_split,
)
from ._text import length, lower, regex_full_match, regex_replace, strip, substr, upper

__all__ = [
    "as_string",
    "bytes_split",
    "format",
    "join",
    "length",
    "lower",
    "ngrams",
    "reduce_join",
    "regex_full_match",
    "regex_replace",
    "split",
    "strip",
    "substr",
    "to_hash_bucket",
    "to_hash_bucket_fast",
    "to_hash_bucket_strong",
    "to_number",
    "unicode_decode",
    "unicode_encode",
    "unicode_split",
    "upper",
]
