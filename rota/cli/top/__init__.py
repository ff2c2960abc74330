"""The screens of `rota top`."""
