"""Finds the outputs of a staged task, and sends as many of them as can be read."""

import glob
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rota.model.files.staged_paths import PARTIAL_OUTPUTS, for_display
from rota.model.files.tool_folders import is_tool_folder
from rota.node.staging.client import StagingClient
from rota.node.staging.incoming_files import merge
from rota.node.staging.outgoing_files import FileSource, Unreadable, is_job_file
from rota.node.staging.protocol import Entry, Request, TransferFailed
from rota.node.staging.urls import Urls

_CACHE = b"__pycache__"


class OutputProblem(NamedTuple):
    code: str
    message: str
    is_absence: bool = False  # A missing output is not reported if the command failed.


class _Match(NamedTuple):
    paths: dict[bytes, bytes]  # by name
    url: str | None
    is_literal: bool


class Outputs:
    def __init__(self, folder: bytes, inputs: Iterable[Entry], client: StagingClient) -> None:
        """An input is sent back only if it has changed."""
        self._folder, self._inputs, self._client = folder, set(inputs), client
        self._matches: list[_Match] = []
        self._to_submitter: dict[bytes, bytes] = {}
        self._left_out: set[bytes] = set()
        self.problems: list[OutputProblem] = []

    def add(self, pattern: bytes, url: str | None) -> None:
        names = [pattern]
        if not (is_literal := os.path.exists(os.path.join(self._folder, pattern))):
            found = glob.glob(pattern, root_dir=self._folder, recursive=True)
            names = [name for name in found if not is_job_file(name.partition(b"/")[0])]
        paths = {os.path.normpath(name): os.path.join(self._folder, name) for name in names}
        paths = {k: v for k, v in paths.items() if os.path.isfile(v) or os.path.isdir(v)}
        if not paths:
            missing = f'its output "{for_display(pattern)}" is missing'
            self.problems.append(OutputProblem("missing_output", missing, is_absence=True))
        self._matches.append(_Match(paths, url, is_literal))
        self._to_submitter |= {} if url else paths

    def add_all_new_files(self, *, skips_tool_folders: bool = False) -> None:
        """Adds the outputs of a task that names none. It skips links that leave its folder."""
        paths, top = {}, os.path.join(os.path.realpath(self._folder), b"")
        inputs = {entry.name for entry in self._inputs}
        for parent, folders, files in os.walk(self._folder):
            folders[:] = [name for name in folders if not is_job_file(name) and name != _CACHE]
            if skips_tool_folders:  # They would replace those on the client's machine.
                below = {name: os.fsdecode(os.path.join(parent, name)) for name in folders}
                folders[:] = [name for name in folders if not is_tool_folder(below[name])]
            for each in (name for name in (*files, *folders) if not is_job_file(name)):
                path = os.path.join(parent, each)
                name = os.path.relpath(path, self._folder)
                if os.path.islink(path):
                    is_output = os.path.realpath(path).startswith(top) and os.path.exists(path)
                elif os.path.isdir(path):  # A folder with files is sent along with them.
                    is_output = name not in inputs and not os.listdir(path)
                else:
                    is_output = os.path.isfile(path)
                if is_output:
                    paths[name] = path
        self._matches.append(_Match(paths, None, is_literal=True))
        self._to_submitter |= paths

    def upload_to_urls(self, urls: Urls) -> None:
        """An output that cannot be uploaded is sent to the submitter's folder instead."""
        for match in self._matches:
            try:
                for entry in FileSource(match.paths).entries() if match.url else ():
                    if stat.S_ISREG(entry.mode):
                        path = Path(os.fsdecode(os.path.join(self._folder, entry.name)))
                        urls.put(path, match.url or "", _name_below_url(match, entry.name))
            except TransferFailed as error:
                message = f"{error}; it went to the job's folder"
                self.problems.append(OutputProblem("upload_failed", message))
                self._to_submitter |= match.paths

    def output_requests(self) -> Iterator[Request]:
        source = FileSource(self._to_submitter, self._leave_out)
        entries = [each for each in source.entries() if self._is_new(each)]
        return self._client.delivery_requests(source, entries) if entries else iter(())

    def checkpoint_requests(self, name: bytes) -> Iterator[Request]:
        """Sends the checkpoint with the outputs so far. If there is none, the last is removed."""
        roots: dict[bytes, bytes] = {}
        prefix = os.path.join(name, PARTIAL_OUTPUTS, b"")
        if os.path.isdir(path := os.path.join(self._folder, name)):
            paths = {key: value for each in self._matches for key, value in each.paths.items()}
            for entry in FileSource(paths, self._leave_out).entries():
                if stat.S_ISREG(entry.mode) and self._is_new(entry):
                    roots[prefix + entry.name] = os.path.join(self._folder, entry.name)
            roots[name] = path
        source = FileSource(roots, self._leave_out)
        entries = [each for each in source.entries() if each.name not in self._left_out]
        return self._client.delivery_requests(source, entries, is_checkpoint=True)

    def skipping_unreadable(self, send: Callable[[], None]) -> None:
        """Calls `send` again without each file that turns out to be unreadable."""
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
            message = f"an output was left out: {error}"
            self.problems.append(OutputProblem("missing_output", message))


def restore_outputs(folder: bytes, checkpoint: bytes) -> None:
    """Puts the outputs that came with a checkpoint back where they were."""
    if os.path.isdir(unfinished := os.path.join(folder, checkpoint, PARTIAL_OUTPUTS)):
        merge(unfinished, folder)
        shutil.rmtree(unfinished)


def _name_below_url(match: _Match, name: bytes) -> bytes | None:
    """A folder's files go below the URL, and so do those that a pattern found."""
    if not match.is_literal:
        return name
    if name not in match.paths:
        return os.path.relpath(name, next(iter(match.paths)))
    return os.path.basename(name) if (match.url or "").endswith("/") else None
