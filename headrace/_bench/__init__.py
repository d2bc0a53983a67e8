"""What `headrace doctor --bench` shares with the repository's benchmarks.

The peers load this folder without the rest of headrace, so it imports that only inside functions.
"""
