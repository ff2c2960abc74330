"""Defines the names and formats of the files that go with a job."""
