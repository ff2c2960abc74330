"""Checks `rota.yaml` and requests, and turns them into the values of the model."""
