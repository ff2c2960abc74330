"""Hosts: their membership, their states and their failures."""
