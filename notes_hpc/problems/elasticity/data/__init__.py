"""Training designs for a structure's decoder."""
