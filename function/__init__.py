"""Functions: graphs as values, calls, conditionals and loops."""
