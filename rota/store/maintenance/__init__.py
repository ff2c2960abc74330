"""Checks, prunes, copies and restores the store."""
