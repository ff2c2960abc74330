"""Holds the commands. Each is a function of the same name, which `COMMANDS` in `main` locates."""
