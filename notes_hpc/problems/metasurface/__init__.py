"""A layer that is patterned in two directions."""
