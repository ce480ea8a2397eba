"""A metasurface as a GDSII mask, and the sheet that goes with it."""
