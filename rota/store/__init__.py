"""Keeps the cluster's jobs, attempts and accounting records on disk, in SQLite."""
