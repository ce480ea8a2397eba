"""Searches that know a metasurface: a descent from grey densities to a design that can be made."""
