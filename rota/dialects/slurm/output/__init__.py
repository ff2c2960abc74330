"""Builds and lays out what `squeue`, `sacct`, `sinfo` and the other listings print."""
