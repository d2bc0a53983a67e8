"""From a graph, its feeds and its fetches to a `Program`, which is plain data."""
