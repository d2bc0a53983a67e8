"""Shapes, dtypes, errors and the inference pass."""
