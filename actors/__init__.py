"""Defines the Ray actors. They carry messages, and leave decisions to the layers below."""
