"""Implements the Python API, which the commands use too. Importing it loads no other library."""
