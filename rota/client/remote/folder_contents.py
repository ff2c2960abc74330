"""Chooses the files and folders that go with a remote job."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from rota.client.submit import folder_files
from rota.model import size_limits
from rota.model.files.tool_folders import is_tool_folder
from rota.model.units import first_few

_MOST_NAMED = 3


class FolderContents:
    def __init__(self, folder: str, inputs: dict[str, str]) -> None:
        """`inputs` has the paths to send in any case, by the names that they get."""
        self._folder = folder
        self._files: dict[str, str] = {}
        self._folders: set[str] = set()
        self._links_out: list[str] = []
        self.notes: list[str] = []
        if is_home(folder):
            self._add_modules_of_home(inputs)
        else:
            self._add_working_folder()
        for name, path in inputs.items():
            self._add_input(name, path, frozenset())

        size_limits.REMOTE_FILES.check(len(self._files), f"the folder {folder}")
        self.files = {_portable(name): path for name, path in sorted(self._files.items())}
        self.folders = sorted(map(_portable, self._folders - {"."}))
        most = size_limits.REMOTE_FOLDER.maximum
        folder_files.check_size(folder, self.files, most, follow_links=True)
        if links := [name for name in self._links_out if not self.has(_portable(name))]:
            named = first_few(links, _MOST_NAMED)
            self.notes.append(f"links that lead out of the folder are not sent: {named}")

    def has(self, name: str) -> bool:
        """Whether a file or folder with this name, relative to the folder, is sent."""
        names = *self.files, *self.folders
        return name == "." or any(f"{each}/".startswith(f"{name}/") for each in names)

    def _add_modules_of_home(self, inputs: Iterable[str]) -> None:
        """A home folder has keys and private papers, so it is never sent as a whole."""
        for above in {"", *(os.path.dirname(name) for name in inputs if name.endswith(".py"))}:
            for name in glob.glob(os.path.join(glob.escape(above), "*.py"), root_dir=self._folder):
                if os.path.isfile(path := os.path.join(self._folder, name)):
                    self._files[name] = path
        self.notes.append(
            f"{self._folder} is not a project's folder, so the job gets only the files that the "
            "command names, and Python modules; add others with --stage-in"
        )

    def _add_working_folder(self) -> None:
        names = list(self._outside_tool_folders(folder_files.list_files(self._folder)))
        top = os.path.realpath(self._folder)
        for name in names:
            path = os.path.join(self._folder, name)
            target = os.path.realpath(path) if os.path.islink(path) else None
            if target is not None and not Path(target).is_relative_to(top):
                self._links_out.append(name)
            elif os.path.isfile(path):
                self._files[name] = path
            elif target is not None:  # It is a link to another of the folders.
                below = os.path.relpath(target, top) + os.sep
                for inner in (each for each in names if each.startswith(below)):
                    if not os.path.islink(source := os.path.join(self._folder, inner)):
                        self._files[os.path.join(name, inner.removeprefix(below))] = source

        # A folder for results is often empty or ignored, but the job expects it to be there.
        for above in {"", *map(os.path.dirname, self._files)}:
            for name in self._folders_in(above):
                self._folders.add(name)
                self._folders.update(self._empty_folders_in(name))

    def _outside_tool_folders(self, names: list[str]) -> Iterator[str]:
        is_left_out = {"": False}  # by folder

        def check(folder: str) -> bool:
            if folder not in is_left_out:
                path = os.path.join(self._folder, folder)
                is_left_out[folder] = check(os.path.dirname(folder)) or is_tool_folder(path)
            return is_left_out[folder]

        return (name for name in names if not check(os.path.dirname(name)))

    def _folders_in(self, above: str) -> Iterator[str]:
        for entry in os.scandir(os.path.join(self._folder, above)):
            is_plain = entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".")
            if is_plain and not is_tool_folder(entry.path):
                yield os.path.join(above, entry.name)

    def _empty_folders_in(self, name: str) -> Iterator[str]:
        if os.access(os.path.join(self._folder, name), os.R_OK | os.X_OK):
            yield from folder_files.empty_folders(self._folder, name)

    def _add_input(self, name: str, path: str, above: frozenset[str]) -> None:
        """Follows links, as staging does. `above` has the folders that a link must not loop to."""
        if os.path.isfile(path):
            self._files[name] = path
        elif os.path.isdir(path) and (real := os.path.realpath(path)) not in above:
            self._folders.add(name)
            for child in os.listdir(path):
                inner = os.path.normpath(os.path.join(name, child))
                self._add_input(inner, os.path.join(path, child), above | {real})
            size_limits.REMOTE_FILES.check(len(self._files), f"the folder {self._folder}")


def is_home(folder: str) -> bool:
    """Whether this is the user's home folder, or one above it."""
    return Path.home().resolve().is_relative_to(os.path.realpath(folder))


def _portable(name: str) -> str:
    return name.replace(os.sep, "/")
