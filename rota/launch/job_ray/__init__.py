"""A job's own Ray. The job's Python runs this folder, so it imports nothing else of rota.

That Python may be as old as Ray allows, and knows the package by another name.
"""
