"""Prepares a task's start, reads its output, and reports its end."""
