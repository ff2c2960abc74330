"""Policies that reserve room for waiting jobs, and let other jobs use the gaps."""
