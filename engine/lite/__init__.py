"""The interpreter as users drive it: with an arena, buffer handles and access to tensors."""
