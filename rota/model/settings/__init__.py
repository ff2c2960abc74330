"""Holds the site's settings, which come from `rota.yaml`."""
