"""Training designs for metasurfaces, and the conditions that a trained decoder covers."""
