"""This folder is first on the PYTHONPATH of a `--ray` job, so it must have no other module."""
