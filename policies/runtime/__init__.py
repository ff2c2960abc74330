"""Policies about tasks that are already on a host."""
