"""Advance reservations."""
