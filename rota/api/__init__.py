"""Serves requests: it identifies the caller, checks their rights and calls a handler."""
