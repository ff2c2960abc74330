"""The cluster as a state machine. It turns events into changes and host orders, with no I/O."""
