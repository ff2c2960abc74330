"""The cluster as a state machine: events in; changes and orders out. It does no I/O."""
