"""Implements interactive jobs, and jobs that run with a debugger or monitor attached."""
