"""Implements the kinds of job that can span several hosts."""
