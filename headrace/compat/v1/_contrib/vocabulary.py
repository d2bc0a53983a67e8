"""`contrib.learn.preprocessing`: documents as rows of word ids."""

from __future__ import annotations

import collections
import math
import pickle
import re
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from ...._src.shape.paths import as_path

__all__ = ["CategoricalVocabulary", "VocabularyProcessor", "tokenizer"]

# An acronym, a capitalised word that another follows at once, or any other word.
_WORD = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Z][a-z]+(?=[A-Z])|['\w-]+")


def tokenizer(iterator: Iterable[str]) -> Iterator[list[str]]:
    return map(_WORD.findall, iterator)


class CategoricalVocabulary:
    """Ids in the order of first sight. Zero is for what is unknown."""

    def __init__(self, unknown_token: str = "<UNK>") -> None:
        self._mapping, self._reverse_mapping = {unknown_token: 0}, [unknown_token]
        self._freq: collections.Counter[str] = collections.Counter()
        self._freeze = False

    def __len__(self) -> int:
        return len(self._mapping)

    def freeze(self, freeze: bool = True) -> None:
        self._freeze = freeze

    def get(self, category: str) -> int:
        if category not in self._mapping and not self._freeze:
            self._mapping[category] = len(self)
            self._reverse_mapping.append(category)
        return self._mapping.get(category, 0)

    def add(self, category: str, count: int = 1) -> None:
        if self.get(category):
            self._freq[category] += count

    def trim(self, min_frequency: int, max_frequency: int = -1) -> None:
        """Keep what was seen strictly between these many times, the commonest first."""
        limit = max_frequency if max_frequency > 0 else math.inf
        kept = sorted(
            (-count, word) for word, count in self._freq.items() if min_frequency < count < limit
        )
        self._reverse_mapping[1:] = [word for _, word in kept]
        self._mapping = {word: number for number, word in enumerate(self._reverse_mapping)}

    def reverse(self, class_id: int) -> str:
        return self._reverse_mapping[class_id]


class VocabularyProcessor:
    def __init__(
        self,
        max_document_length: int,
        min_frequency: int = 0,
        vocabulary: Any = None,
        tokenizer_fn: Any = None,
    ) -> None:
        self.max_document_length, self.min_frequency = max_document_length, min_frequency
        self.vocabulary_, self._tokenizer = (
            vocabulary or CategoricalVocabulary(),
            tokenizer_fn or tokenizer,
        )

    def fit(self, raw_documents: Iterable[str], unused_y: Any = None) -> Self:
        for words in self._tokenizer(raw_documents):
            for word in words:
                self.vocabulary_.add(word)
        if self.min_frequency > 0:
            self.vocabulary_.trim(self.min_frequency)
        self.vocabulary_.freeze()
        return self

    def transform(self, raw_documents: Iterable[str]) -> Iterator[Any]:
        for words in self._tokenizer(raw_documents):
            ids = [self.vocabulary_.get(word) for word in words[: self.max_document_length]]
            yield np.array(ids + [0] * (self.max_document_length - len(ids)), np.int64)

    def fit_transform(self, raw_documents: Iterable[str], unused_y: Any = None) -> Iterator[Any]:
        return self.fit(raw_documents).transform(raw_documents)

    def reverse(self, documents: Iterable[Iterable[int]]) -> Iterator[str]:
        return (" ".join(map(self.vocabulary_.reverse, ids)) for ids in documents)

    def save(self, filename: str) -> None:
        as_path(filename).write_bytes(pickle.dumps(self))

    @staticmethod
    def restore(filename: str) -> Any:
        """As in TensorFlow the file is a pickle, which can run any code."""
        return pickle.loads(as_path(filename).read_bytes())
