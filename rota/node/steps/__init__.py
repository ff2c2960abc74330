"""Runs the ranks of a step on one host. `rota.client.steps` drives the hosts of a step."""
