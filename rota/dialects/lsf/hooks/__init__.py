"""Holds the modules that rota's core loads by name. `rota.model.dialects` lists them."""
