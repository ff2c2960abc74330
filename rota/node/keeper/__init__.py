"""Implements the keeper, which is the daemon that runs a host's tasks outside Ray."""
