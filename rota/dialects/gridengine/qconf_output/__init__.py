"""Formats rota's settings with the names and the layout of `qconf`."""
