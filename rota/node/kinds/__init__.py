"""Implements the kinds of job other than a plain command. Each is a subclass of `base.Kind`."""
