"""Implements the `rota` command on top of the client."""
