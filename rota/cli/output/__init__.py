"""Formats the tables, descriptions and progress bars that the commands print."""
