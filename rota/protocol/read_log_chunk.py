"""Reads a piece of a job's output file, for a client or for the gateway of the task's host."""

import errno
import os
import stat

Excerpt = tuple[bytes, int]  # the bytes, and the position after them

LARGEST_EXCERPT = 1 << 20


def read_excerpt(path: str, position: int, since: float) -> Excerpt:
    """Reads from `position` on. A negative position counts from the end of the file.

    A file that is older than `since`, or is not a regular file, counts as missing.
    """
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode) or found.st_mtime < since:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        if position < 0:
            position = max(found.st_size + position, 0)
        elif position > found.st_size:  # The file has been truncated or replaced.
            position = 0
        content = os.pread(file.fileno(), LARGEST_EXCERPT, position)
    return content, position + len(content)
