"""The larger sections of `rota.yaml`."""
