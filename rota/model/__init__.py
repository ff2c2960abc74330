"""Defines the types that all other layers share: jobs, hosts, settings and messages."""
