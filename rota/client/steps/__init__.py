"""Runs a step: one command several times at once, as ranks, on the hosts of a running job."""
