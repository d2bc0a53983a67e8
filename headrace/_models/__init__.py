"""Saved models. docs/models.md describes their format."""
