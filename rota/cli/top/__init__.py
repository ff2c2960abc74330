"""Holds the screens of `rota top`, which are built with Textual."""
