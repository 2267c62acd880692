"""From a problem to an executable: programs, staging, search, trials, tuning, the disk cache."""
