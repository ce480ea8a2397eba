"""Training designs for gratings, and the conditions that a trained decoder covers."""
