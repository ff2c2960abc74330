"""Puts a job together on the submitter's side, where its files and environment are."""
