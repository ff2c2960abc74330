"""Describes hosts, their resources and their usage."""
