"""Holds the commands. Each is a function named after it, which `COMMANDS` in `main` locates."""
