"""Combines what the store and the scheduler know into the replies that users see."""
