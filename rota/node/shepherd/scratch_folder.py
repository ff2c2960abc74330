"""The TMPDIR of each task."""

from __future__ import annotations

import os
import stat

from rota.node.user_identity import ActingAs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from rota.node.shepherd.protocol import Identity

_REMOVE = 'rm -rf "$0" 2>/dev/null || { chmod -R u+rwX "$0"; rm -rf "$0"; }'
_PRIVATE_FOLDER = stat.S_IFDIR | 0o700


class Scratch:
    """A folder that a task leaves empty is renamed and used again, at a fifth of the cost."""

    def __init__(self) -> None:
        self.spare: str | None = None
        self._owner: Identity | None = None

    def make(self, path: str, owner: Identity | None) -> None:
        """Call this as the owner."""
        if owner != self._owner:
            self.close()
            self._owner = owner
        if self.spare is not None and os.path.dirname(self.spare) == os.path.dirname(path):
            try:
                os.rename(self.spare, path)
            except FileNotFoundError:
                pass  # it was cleaned away
            else:
                self.spare = None
                return
        self.close()
        os.mkdir(path, 0o700)

    def take_away(self, path: str, own_files: Iterable[str]) -> None:
        """`own_files` are those that rota put there. Most tasks leave nothing else."""
        with ActingAs(self._owner):
            _remove_own(path, own_files)
            self._take_away(path)

    def _take_away(self, path: str) -> None:
        try:
            if os.lstat(path).st_mode == _PRIVATE_FOLDER and not os.listdir(path):
                os.rename(path, spare_of(path))
                self.spare = spare_of(path)
                return
        except OSError:
            pass
        remove_scratch(path)

    def close(self) -> None:
        if self.spare is not None:
            with ActingAs(self._owner):
                remove_scratch(self.spare)
        self.spare = None


def _remove_own(folder: str, names: Iterable[str]) -> None:
    """With the folders that they leave empty."""
    for name in names if not os.path.islink(folder) else ():
        path = f"{folder}/{name}"
        try:
            os.unlink(path)
            while (path := os.path.dirname(path)) != folder:
                os.rmdir(path)
        except (OSError, ValueError):
            pass


def spare_of(path: str) -> str:
    return f"{path}.spare"


def removal(path: str) -> list[str]:
    """Unlike shutil, it takes a tree of any depth. It follows no link."""
    return ["/bin/sh", "-c", _REMOVE, path]


def remove_scratch(path: str) -> None:
    try:
        os.rmdir(path)
    except FileNotFoundError:
        pass
    except NotADirectoryError:  # the task put a link or a file in its place
        os.unlink(path)
    except OSError:
        command = removal(path)
        os.waitpid(os.posix_spawn(command[0], command, {"PATH": os.defpath}), 0)
