"""The graph: ops, tensors, control edges, variables and gradients."""
