"""The Python API. It needs only the standard library to start."""
