"""Periodic patterns of solid and void cells, whatever the physics: mirrors, filters and length scales."""
