"""Sweeps of a fixed periodic device's diffraction orders, as tables and plots."""
