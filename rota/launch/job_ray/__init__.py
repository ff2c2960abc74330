"""Runs the private Ray cluster of a `--ray` job, in the job's own Python.

So it imports nothing else of rota. That Python may be as old as Ray allows, and knows this package
by another name.
"""
