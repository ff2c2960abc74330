"""Holds the read-only queries of the store."""
