"""The driver, its executors and Slurm submission."""
