"""The site's settings, as `rota.yaml` sets them."""
