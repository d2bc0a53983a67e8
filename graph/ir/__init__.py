"""What lowering an op returns: indices, scalar expressions and stages."""
