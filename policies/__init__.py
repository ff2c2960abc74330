"""Scheduling policies. They only decide, and use no I/O, clock or randomness."""
