"""Describes jobs, their tasks and their attempts."""
