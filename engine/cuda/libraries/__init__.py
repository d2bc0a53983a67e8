"""Calls of NVIDIA's libraries."""
