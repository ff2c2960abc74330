"""Implements the shepherd, which is the process that runs one task at a time for a keeper."""
