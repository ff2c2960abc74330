"""Defines the larger sections of `rota.yaml`. A class's name is its name in the JSON Schema."""
