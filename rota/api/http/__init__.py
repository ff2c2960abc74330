"""Serves the web page, the metrics and Ray's Jobs API over HTTP, in the head's gateway."""
