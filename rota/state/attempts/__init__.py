"""Attempts, which are the starts of tasks on hosts."""
