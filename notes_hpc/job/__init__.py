"""From a job file to a validated list of runs."""
