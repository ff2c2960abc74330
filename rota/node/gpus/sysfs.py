"""Reads the one-line files in which the kernel describes a device."""

from pathlib import Path


def text(path: Path) -> str:
    """Returns an empty string if the device has no such file, or refuses to fill it."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def number(path: Path) -> int | None:
    """Returns None for the kernel's -1 too, which means that it does not know."""
    content = text(path)
    return int(content) if content.isdecimal() else None
