"""Keeps each task within the CPUs and the memory that it was given."""
