"""Converts the configuration of a Grid Engine cell to a `rota.yaml`."""
