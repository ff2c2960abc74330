"""Renames a file that is in a job's way. Shepherds import this module, so it imports little."""

import os

# This shell script saves what a task wrote next to the copy of its script ($0) in the folder $1.
# It moves $1 aside by itself, because it runs as the task's user, who may not be able to run
# rota's Python, and the shepherd must not touch a file system that may hang.
SAVE_FILES_BESIDE_SCRIPT = """
PATH=$(command -p getconf PATH) number=1
while [ -e "$1.~$number~" ]; do number=$((number + 1)); done
[ ! -e "$1" ] || mv "$1" "$1.~$number~" || exit
cp -R "${0%/*}" "$1" && rm "$1/${0##*/}" &&
    printf 'rota: what the job wrote beside its script is kept in %s\\n' "$1" >&2
"""


def move_aside(path: str | bytes | os.PathLike[str]) -> str | None:
    """Renames a file or folder, if it exists, to `PATH.~N~` with the first free N. Returns that.

    Job ids start from 1 in every cluster, so a name that rota chooses may be another job's already.
    """
    path, number = os.fsdecode(path), 1
    while os.path.lexists(f"{path}.~{number}~"):
        number += 1
    try:
        os.rename(path, backup := f"{path}.~{number}~")
    except FileNotFoundError:
        return None
    return backup
