"""Reads the output of Slurm's own `sacct -P`, so that the simulator can replay it."""
