"""Reads and checks `rota.yaml`, and loads the plug-ins and the hook that it names."""
