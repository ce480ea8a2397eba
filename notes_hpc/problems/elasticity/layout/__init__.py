"""Supports, loads and forced regions as a job file gives them, and their checks."""
