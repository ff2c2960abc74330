"""Defines how a client finds a cluster, and which requests it can send to the gateway."""
