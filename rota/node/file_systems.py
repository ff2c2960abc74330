"""Finds the type of the file system that a path is on."""

import os
from pathlib import Path

import psutil


def file_system_type(path: str) -> str:
    """The path need not exist. The result is empty if no mount is listed for it."""
    real = Path(os.path.realpath(path))
    mounts = psutil.disk_partitions(all=True)
    above = [each for each in mounts if real.is_relative_to(each.mountpoint)]
    # Of two mounts in one place, as with autofs, the later covers the earlier.
    mount = max(reversed(above), key=lambda each: len(each.mountpoint), default=None)
    return "" if mount is None else mount.fstype.removeprefix("fuse.")
