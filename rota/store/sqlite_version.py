"""Checks that the SQLite library under this Python can run the store's SQL."""

import sqlite3
import sys
from contextlib import closing
from functools import cache

from rota.store.errors import StoreError

OLDEST = (3, 26)  # RHEL 8 has this one. `scripts/test-versions` runs the store's tests on it.


@cache
def require_supported() -> None:
    if sqlite3.sqlite_version_info < OLDEST:
        problem = "is too old"
    elif not _has_json_functions():
        problem = "was built without JSON functions"
    else:
        return
    raise StoreError(
        f"{sys.executable} uses SQLite {sqlite3.sqlite_version}, which {problem}; "
        f"rota needs SQLite {OLDEST[0]}.{OLDEST[1]} or later with JSON functions, "
        "so install it with another Python, such as one from uv or conda"
    )


def _has_json_functions() -> bool:
    """They were optional before SQLite 3.38."""
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.execute("SELECT value FROM json_each('[]')")
        except sqlite3.OperationalError:
            return False
    return True
