"""Tables from keys to values, such as vocabularies. Each session holds its own, on the host."""

from ._initializers import KeyValueTensorInitializer, TextFileIndex, TextFileInitializer
from ._tables import MutableHashTable, StaticHashTable, StaticVocabularyTable, tables_initializer

__all__ = [
    "KeyValueTensorInitializer",
    "MutableHashTable",
    "StaticHashTable",
    "StaticVocabularyTable",
    "TextFileIndex",
    "TextFileInitializer",
    "tables_initializer",
]
