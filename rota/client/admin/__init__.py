"""Starts, stops and checks the cluster on this machine."""
