"""Stages files in and out for jobs whose hosts cannot see the submitter's folder.

A staging client in the job sends messages through the gateways to a staging worker, which works in
that folder as the job's owner. The worker keeps nothing in memory, so any message may be repeated.
The contents of large files go to the worker on a direct stream, if the network allows that.
"""
