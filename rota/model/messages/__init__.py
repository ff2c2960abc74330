"""Defines the messages between the state machine, the store and the hosts."""
