"""The native back end: generated C, run by one call for each step."""
