"""Reads the options of `qsub`, and translates them to rota's options."""
