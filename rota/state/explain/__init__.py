"""Answers questions about the cluster's state without changing it."""
