"""Chooses the files of a working folder that go with a remote job, and uploads the new contents."""

import glob
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rota.client.submit import folder_files
from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.units import first_few
from rota.protocol.connection import GatewayClient

_NEVER_SENT = {".git", "__pycache__", ".ipynb_checkpoints"}
_ENVIRONMENT_MARKERS = "pyvenv.cfg", os.path.join("conda-meta", "history")  # Nor are these.
_MOST_PARTS = 500  # in one request, since the cluster syncs each file
_MOST_NAMED = 3
_TRIES = 3


class FolderSnapshot:
    def __init__(self, folder: str, named: Iterable[str], inputs: dict[str, str]) -> None:
        """`named` are the command's words. `inputs` has more paths to send, by their names."""
        self._folder = folder
        self._paths: dict[str, str] = {}  # by the name in the snapshot
        self._folders: set[str] = set()
        self.notes: list[str] = []
        if self.is_home(folder):
            self._add_from_home(named)
        else:
            self._add_working_folder()
        for name, path in inputs.items():
            self._add_input(name, path)

        size_limits.REMOTE_FILES.check(len(self._paths), f"the folder {folder}")
        paths = {name.replace(os.sep, "/"): path for name, path in self._paths.items()}
        folder_files.check_size(folder, paths, size_limits.REMOTE_FOLDER.maximum, follow_links=True)
        self._paths = dict(sorted(paths.items()))

    @staticmethod
    def is_home(folder: str) -> bool:
        """Whether this is the user's home folder, or one above it."""
        return Path.home().resolve().is_relative_to(os.path.realpath(folder))

    def has(self, name: str) -> bool:
        """Whether a file or folder with this name, relative to the folder, is sent."""
        return name == "." or any(f"{each}/".startswith(f"{name}/") for each in self._paths)

    def upload(self, gateway: GatewayClient) -> str:
        """Returns the id of the snapshot. The cluster is sent only the contents that it lacks."""
        folders = sorted(name.replace(os.sep, "/") for name in self._folders)
        try:
            for _ in range(_TRIES):
                files = [_describe(name, path) for name, path in self._paths.items()]
                reply = gateway.query("snapshot", files=files, folders=folders)
                if reply["id"] is None:
                    paths = {file["digest"]: self._paths[file["name"]] for file in files}
                    _send_contents(gateway, {each: paths[each] for each in reply["missing"]})
                    reply = gateway.query("snapshot", files=files, folders=folders)
                if reply["id"] is not None:
                    return str(reply["id"])
        except OSError as error:
            advice = "put it in .gitignore if the job does not need it"
            raise Invalid(f"cannot send {error.filename}: {error.strerror}; {advice}") from None
        changing = first_few([paths.get(each, each) for each in reply["missing"]], _MOST_NAMED)
        raise Invalid(f"{changing} changed each time that it was sent; put it in .gitignore")

    def _add_from_home(self, named: Iterable[str]) -> None:
        """A home folder has keys and private papers, so it is never sent as a whole."""
        modules = glob.glob("*.py", root_dir=self._folder)
        for word in (*modules, *named):
            path = os.path.abspath(os.path.join(self._folder, word))
            if os.path.isfile(path) and os.path.dirname(path) == self._folder:
                self._paths[os.path.basename(path)] = path
        self.notes.append(
            f"{self._folder} is not a project's folder, so the job gets only its *.py files and "
            "those that the command names; add others with --stage-in"
        )

    def _add_working_folder(self) -> None:
        names = folder_files.list_files(self._folder)
        environments = tuple(
            name.removesuffix(marker)
            for marker in _ENVIRONMENT_MARKERS
            for name in names
            if name.endswith(os.sep + marker)
        )
        names = [
            name
            for name in names
            if not name.startswith(environments) and _NEVER_SENT.isdisjoint(name.split(os.sep))
        ]
        top, outside = os.path.realpath(self._folder), []
        for name in names:
            path = os.path.join(self._folder, name)
            target = os.path.realpath(path) if os.path.islink(path) else None
            if target is not None and not Path(target).is_relative_to(top):
                outside.append(name)
            elif os.path.isfile(path):
                self._paths[name] = path
            elif target is not None:  # It is a link to another of the folders.
                below = os.path.relpath(target, top) + os.sep
                for inner in (each for each in names if each.startswith(below)):
                    if not os.path.islink(source := os.path.join(self._folder, inner)):
                        self._paths[os.path.join(name, inner.removeprefix(below))] = source
        if outside:
            links = first_few(outside, _MOST_NAMED)
            self.notes.append(f"links that lead out of the folder are not sent: {links}")
        for above in {"", *map(os.path.dirname, self._paths)}:
            self._folders.update(folder_files.empty_folders(self._folder, above))

    def _add_input(self, name: str, path: str) -> None:
        if os.path.isfile(path):
            self._paths[name] = path
        for above, _, files in os.walk(path):
            inner = os.path.normpath(os.path.join(name, os.path.relpath(above, path)))
            self._folders.add(inner)
            for file in files:
                if os.path.isfile(source := os.path.join(above, file)):
                    self._paths[os.path.normpath(os.path.join(inner, file))] = source


def _describe(name: str, path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        is_executable = bool(os.fstat(file.fileno()).st_mode & stat.S_IXUSR)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"name": name, "digest": digest, "is_executable": is_executable}


def _send_contents(gateway: GatewayClient, paths: dict[str, str]) -> None:
    """Sends many small files in one request, and a large one in several."""
    parts: list[dict[str, Any]] = []
    payload = bytearray()
    for digest, path in paths.items():
        for offset, content, is_last in _parts_of(path):
            if (
                len(payload) + len(content) > size_limits.UPLOAD.maximum
                or len(parts) == _MOST_PARTS
            ):
                gateway.exchange({"op": "upload", "parts": parts}, bytes(payload))
                parts, payload = [], bytearray()
            part = {"digest": digest, "offset": offset, "size": len(content), "is_last": is_last}
            parts.append(part)
            payload += content
    gateway.exchange({"op": "upload", "parts": parts}, bytes(payload))


def _parts_of(path: str) -> Iterator[tuple[int, bytes, bool]]:
    with open(path, "rb") as file:
        size, most = os.fstat(file.fileno()).st_size, size_limits.UPLOAD.maximum
        for offset in range(0, size or 1, most):
            yield offset, file.read(most), offset + most >= size
