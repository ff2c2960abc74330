"""Measures what tasks use, and how loaded the host is."""
