"""The HTTP server, in the head's gateway."""
