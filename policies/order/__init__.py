"""Policies that decide which waiting job goes next."""
