"""What a staged task has made: finding it, and sending as much of it as can be read."""

import glob
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rota.model.files.staged_paths import UNFINISHED, shown
from rota.node.staging.incoming_files import merge
from rota.node.staging.job_side import Courier
from rota.node.staging.outgoing_files import Source, Unreadable, is_rotas
from rota.node.staging.protocol import Entry, Failed, Request
from rota.node.staging.urls import Urls


class Shortfall(NamedTuple):
    code: str
    message: str
    is_absence: bool = False  # which is no news if the command failed


class _Match(NamedTuple):
    paths: dict[bytes, bytes]  # by name
    url: str | None
    is_literal: bool


class Outputs:
    def __init__(self, folder: bytes, inputs: Iterable[Entry], courier: Courier) -> None:
        """Of the inputs, only those that have changed are sent back."""
        self._folder, self._inputs, self._courier = folder, set(inputs), courier
        self._matches: list[_Match] = []
        self._homeward: dict[bytes, bytes] = {}
        self._left_out: set[bytes] = set()
        self.shortfalls: list[Shortfall] = []

    def add(self, pattern: bytes, url: str | None) -> None:
        names = [pattern]
        if not (is_literal := os.path.exists(os.path.join(self._folder, pattern))):
            found = glob.glob(pattern, root_dir=self._folder, recursive=True)
            names = [name for name in found if not is_rotas(name.partition(b"/")[0])]
        paths = {os.path.normpath(name): os.path.join(self._folder, name) for name in names}
        paths = {k: v for k, v in paths.items() if os.path.isfile(v) or os.path.isdir(v)}
        if not paths:
            missing = f'its output "{shown(pattern)}" is missing'
            self.shortfalls.append(Shortfall("missing_output", missing, is_absence=True))
        self._matches.append(_Match(paths, url, is_literal))
        self._homeward |= {} if url else paths

    def add_all_that_is_new(self) -> None:
        """For a task that names no outputs. What lies outside its folder is not of its making."""
        paths, top = {}, os.path.join(os.path.realpath(self._folder), b"")
        inputs = {entry.name for entry in self._inputs}
        for above, folders, files in os.walk(self._folder):
            folders[:] = [name for name in folders if not _is_by_product(name)]
            for each in (name for name in (*files, *folders) if not is_rotas(name)):
                path = os.path.join(above, each)
                name = os.path.relpath(path, self._folder)
                if os.path.islink(path):
                    is_output = os.path.realpath(path).startswith(top) and os.path.exists(path)
                elif os.path.isdir(path):  # one with files comes back with them
                    is_output = name not in inputs and not os.listdir(path)
                else:
                    is_output = os.path.isfile(path)
                if is_output:
                    paths[name] = path
        self._matches.append(_Match(paths, None, is_literal=True))
        self._homeward |= paths

    def put(self, urls: Urls) -> None:
        """What a URL does not take goes home."""
        for match in self._matches:
            try:
                for entry in Source(match.paths).entries() if match.url else ():
                    if stat.S_ISREG(entry.mode):
                        path = Path(os.fsdecode(os.path.join(self._folder, entry.name)))
                        urls.put(path, match.url or "", _name_below_url(match, entry.name))
            except Failed as error:
                self.shortfalls.append(
                    Shortfall("upload_failed", f"{error}; it went to the job's folder")
                )
                self._homeward |= match.paths

    def consignment(self) -> Iterator[Request]:
        source = Source(self._homeward, self._leave_out)
        entries = [each for each in source.entries() if self._is_new(each)]
        return self._courier.consignment(source, entries) if entries else iter(())

    def with_checkpoint(self, name: bytes) -> Iterator[Request]:
        """The next run needs its outputs so far, too. With no checkpoint, the last is removed."""
        roots: dict[bytes, bytes] = {}
        prefix = os.path.join(name, UNFINISHED, b"")
        if os.path.isdir(path := os.path.join(self._folder, name)):
            made = Source(
                {k: v for each in self._matches for k, v in each.paths.items()}, self._leave_out
            )
            files = (
                each for each in made.entries() if stat.S_ISREG(each.mode) and self._is_new(each)
            )
            roots = {prefix + each.name: os.path.join(self._folder, each.name) for each in files}
            roots[name] = path
        source = Source(roots, self._leave_out)
        entries = [each for each in source.entries() if each.name not in self._left_out]
        return self._courier.consignment(source, entries, is_checkpoint=True)

    def despite_bad_files(self, send: Callable[[], None]) -> None:
        """Start again without a file that turns out not to be readable."""
        while True:
            try:
                return send()
            except Unreadable as error:
                self._leave_out(error)

    def _is_new(self, entry: Entry) -> bool:
        return entry not in self._inputs and entry.name not in self._left_out

    def _leave_out(self, error: Unreadable) -> None:
        if error.name not in self._left_out:
            self._left_out.add(error.name)
            self.shortfalls.append(Shortfall("missing_output", f"an output was left out: {error}"))


def _is_by_product(folder: bytes) -> bool:
    return is_rotas(folder) or folder == b"__pycache__"


def restore(folder: bytes, checkpoint: bytes) -> None:
    """Put the outputs that came with a checkpoint back where they were."""
    if os.path.isdir(unfinished := os.path.join(folder, checkpoint, UNFINISHED)):
        merge(unfinished, folder)
        shutil.rmtree(unfinished)


def _name_below_url(match: _Match, name: bytes) -> bytes | None:
    """A folder's files go below the URL, and so do those that a pattern found."""
    if not match.is_literal:
        return name
    if name not in match.paths:
        return os.path.relpath(name, next(iter(match.paths)))
    return os.path.basename(name) if (match.url or "").endswith("/") else None
