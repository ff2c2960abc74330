"""Recognises the folders that tools keep for one machine, which do not travel with a remote job."""

import os

_NAMES = (".git", "__pycache__", ".ipynb_checkpoints")
_IN_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


def is_tool_folder(path: str) -> bool:
    """Whether the folder is git's, a cache of Python's, or a virtual environment."""
    markers = (os.path.join(path, marker) for marker in _IN_AN_ENVIRONMENT)
    return os.path.basename(path) in _NAMES or any(map(os.path.exists, markers))
