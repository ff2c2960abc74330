"""Defines what users are shown of jobs and of the cluster. Field names are the keys of the JSON."""
