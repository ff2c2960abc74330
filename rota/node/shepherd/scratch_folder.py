"""Creates and removes the scratch folder of each task, which is its TMPDIR."""

import os
import stat

from rota.node.user_identity import ActingAs, Identity

_REMOVE = 'rm -rf "$0" 2>/dev/null || { chmod -R u+rwX "$0"; rm -rf "$0"; }'
_PRIVATE_FOLDER = stat.S_IFDIR | 0o700


class ScratchFolders:
    """Renames and reuses a folder that a task left empty, at a fifth of the cost of a new one."""

    def __init__(self) -> None:
        self.spare: str | None = None
        self._owner: Identity | None = None

    def make(self, path: str, owner: Identity | None) -> None:
        """The caller must be acting as `owner`."""
        if owner != self._owner:
            self.close()
            self._owner = owner
        if self.spare is not None and os.path.dirname(self.spare) == os.path.dirname(path):
            try:
                os.rename(self.spare, path)
            except FileNotFoundError:
                pass  # Something has removed the spare folder.
            else:
                self.spare = None
                return
        self.close()
        os.mkdir(path, 0o700)

    def release(self, path: str, own_files: list[str]) -> None:
        """`own_files` are those that rota put there. Most tasks leave nothing else."""
        with ActingAs(self._owner):
            if not os.path.islink(path):
                _remove_own(path, own_files)
            try:
                if os.lstat(path).st_mode == _PRIVATE_FOLDER and not os.listdir(path):
                    os.rename(path, spare_of(path))
                    self.spare = spare_of(path)
                    return
            except OSError:
                pass
            _remove(path)

    def close(self) -> None:
        if self.spare is not None:
            with ActingAs(self._owner):
                _remove(self.spare)
        self.spare = None


def _remove_own(folder: str, names: list[str]) -> None:
    """Removes some files, and the folders that this leaves empty."""
    for name in names:
        path = f"{folder}/{name}"
        try:
            os.unlink(path)
            while (path := os.path.dirname(path)) != folder:
                os.rmdir(path)
        except (OSError, ValueError):
            pass


def spare_of(path: str) -> str:
    return f"{path}.spare"


def removal_command(path: str) -> list[str]:
    """Unlike shutil, the command removes a tree of any depth. It follows no link."""
    return ["/bin/sh", "-c", _REMOVE, path]


def _remove(path: str) -> None:
    try:
        os.rmdir(path)
    except FileNotFoundError:
        pass
    except NotADirectoryError:  # The task has replaced the folder with a link or a file.
        os.unlink(path)
    except OSError:
        command = removal_command(path)
        os.waitpid(os.posix_spawn(command[0], command, {"PATH": os.defpath}), 0)
