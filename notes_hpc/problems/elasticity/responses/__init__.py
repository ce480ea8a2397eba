"""Smooth measures of a solved structure, such as its stress, and their gradients by one adjoint each."""
