"""One module for each command, or for a few commands on one subject."""
