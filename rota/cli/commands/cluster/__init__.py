"""Holds the commands that start, inspect and administer a cluster."""
