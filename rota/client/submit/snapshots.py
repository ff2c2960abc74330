"""A copy of a job's folder, made at submission, for the job to run in."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rota.client.submit import folder_files, snapshot_cleanup
from rota.model.errors import Invalid, Refused, RotaError

if TYPE_CHECKING:
    from rota.client.cluster import Cluster

_LARGEST = 1 << 30


class Snapshot:
    def __init__(self, folder: str, import_folders: list[str]) -> None:
        self._folder = folder
        self._names = folder_files.files(folder)
        self._names += self._built_modules(import_folders)
        folder_files.check_size(folder, self._names, _LARGEST)
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        self.path = os.path.join(folder, folder_files.SNAPSHOTS, name)

    def _built_modules(self, import_folders: list[str]) -> list[str]:
        """An editable install builds modules inside its packages, and git ignores them."""
        markers = (
            Path(self._folder, name) for name in self._names if name.endswith("/__init__.py")
        )
        built = {
            os.path.relpath(path, self._folder)
            for marker in markers
            if any(map(marker.is_relative_to, import_folders))
            for path in marker.parent.iterdir()
            if path.suffix in (".py", ".so")
        }
        return sorted(built.difference(self._names))

    def moved(self, path: str) -> str:
        """Where a file or folder will be in the copy, or its own path if it is not copied."""
        name = os.path.relpath(path, self._folder)
        is_copied = name == "." or (
            not name.startswith("../")
            and any(f"{each}/".startswith(f"{name}/") for each in self._names)
        )
        return os.path.normpath(os.path.join(self.path, name)) if is_copied else path

    @contextmanager
    def taken(self) -> Iterator[None]:
        """It is removed again if the job is refused."""
        try:
            self._copy()
            yield
        except (Invalid, Refused):
            shutil.rmtree(self.path, ignore_errors=True)
            raise

    def register(self, cluster: "Cluster", job: str) -> None:
        """Note whose it is, so that it can be pruned, and prune the folder's old snapshots."""
        with suppress(OSError, RotaError):  # the job is submitted, and its id must be told
            snapshot_cleanup.write_manifest(self.path, cluster, job, self._marks)
            snapshot_cleanup.prune(os.path.dirname(self.path), cluster)

    def _copy(self) -> None:
        try:
            os.makedirs(self.path)
            Path(self.path).with_name(".gitignore").write_text("*\n")
            for name in self._names:
                source, target = os.path.join(self._folder, name), os.path.join(self.path, name)
                os.makedirs(os.path.dirname(target), exist_ok=True)
                if os.path.islink(source):
                    aim = os.path.join(os.path.dirname(source), os.readlink(source))
                    os.symlink(self.moved(os.path.abspath(aim)), target)
                else:
                    shutil.copy2(source, target)
            for above in {"", *map(os.path.dirname, self._names)}:
                self._copy_empty_folders(above)
            self._marks = {name: snapshot_cleanup.mark_of(self.path, name) for name in self._names}
        except OSError as error:
            raise Invalid(f"--snapshot: {error.filename or self.path}: {error.strerror}") from None

    def _copy_empty_folders(self, above: str) -> None:
        """git does not list them, and a job may count on one for its results."""
        for entry in os.scandir(os.path.join(self._folder, above)):
            with suppress(PermissionError):
                if entry.is_dir(follow_symlinks=False) and not os.listdir(entry):
                    os.makedirs(os.path.join(self.path, above, entry.name), exist_ok=True)
