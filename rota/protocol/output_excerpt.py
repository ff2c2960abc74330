"""A piece of an output file, read alike by a client and by the gateway of the task's host."""

import errno
import os
import stat

Excerpt = tuple[bytes, int]  # with the position after it

LARGEST = 1 << 20


def excerpt(path: str, position: int, since: float) -> Excerpt:
    """A file that is older than `since`, or is no plain file, counts as missing.

    A position below 0 counts from the end.
    """
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode) or found.st_mtime < since:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        position = max(found.st_size + position, 0) if position < 0 else position
        position = position if position <= found.st_size else 0
        content = os.pread(file.fileno(), LARGEST, position)
    return content, position + len(content)
