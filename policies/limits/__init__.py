"""Policies that decide who may run what, and how much of it."""
