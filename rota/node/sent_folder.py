"""Lets the hosts of a staged task, which each have a copy of its folder, agree on paths."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, TypeVar

from rota.model.jobs.reserved_variables import SENT_FOLDER

Message = TypeVar("Message", bound=Mapping[str, Any])


def in_own_folder(message: Message) -> Message:
    """Takes a request to start a process, with the caller's `variables`, that came as JSON.

    Wherever it has the path of the caller's copy, the result has that of this host's copy.
    """
    theirs, ours = message["variables"].get(SENT_FOLDER), os.environ.get(SENT_FOLDER)
    if not theirs or not ours:
        return message
    old, new = (json.dumps(path)[1:-1] for path in (theirs, ours))
    translated: Message = json.loads(json.dumps(message).replace(old, new))
    return translated


class FolderLink:
    """A link to the task's copy that has the same path on every host.

    It is the task's PWD, which Open MPI enters on the other hosts. Other users cannot know the
    launch's digest, and so cannot take the name in advance.
    """

    def __init__(self, launch: bytes, attempt: int) -> None:
        self.path = f"/var/tmp/rota-{sha256(b'%s %d' % (launch, attempt)).hexdigest()[:16]}"

    def make(self, folder: bytes) -> None:
        try:
            os.symlink(folder, self.path)
        except FileExistsError:  # Another of the task's hosts may be on the same machine.
            if os.lstat(self.path).st_uid != os.getuid():
                raise

    def remove(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)
