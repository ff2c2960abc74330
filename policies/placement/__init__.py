"""Policies that decide on which hosts a task runs."""
