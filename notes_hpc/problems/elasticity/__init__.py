"""Plane-stress structures of least compliance."""
