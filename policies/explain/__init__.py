"""Policies that put the reason why a job waits into words."""
