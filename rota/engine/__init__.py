"""Runs the state machine against the store, inside the scheduler actor."""
