"""`Session`, and what its methods need."""
