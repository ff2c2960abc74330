"""Follows jobs after their submission: waits for them, reads their output, and requeues them."""
