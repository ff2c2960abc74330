"""Only the entry point of Grid Engine's commands is here. See `rota.dialects.gridengine`."""
