"""Topology optimisation of a structure, for `topopt` and `notes-plus`."""
