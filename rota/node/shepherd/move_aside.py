"""Moving a file out of the way of a job. Shepherds import this, so it imports little."""

import os


def move_aside(path: str | bytes) -> None:
    """Rename a file or folder to `PATH.~N~`, with the first free N. It need not exist.

    Job ids start again in every cluster, so a name that rota chooses may be another job's already.
    """
    path, number = os.fsdecode(path), 1
    while os.path.lexists(f"{path}.~{number}~"):
        number += 1
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.rename(path, f"{path}.~{number}~")
    except FileNotFoundError:
        pass
