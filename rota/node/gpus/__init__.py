"""Finds, grants, measures and limits a host's GPUs."""
