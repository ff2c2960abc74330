"""Hosts, their resources and their usage."""
