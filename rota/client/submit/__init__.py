"""Builds a job on the submitter's machine, and sends it to the cluster."""
