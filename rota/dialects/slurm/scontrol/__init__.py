"""Holds the subcommands of `scontrol`."""
