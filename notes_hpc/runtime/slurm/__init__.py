"""Submitting a job as Slurm arrays, and carrying it past time limits."""
