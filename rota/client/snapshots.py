"""A copy of a job's folder, made at submission, for the job to run in."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rota.client import folders
from rota.model.errors import Invalid, Refused

_LARGEST = 1 << 30


class Snapshot:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._names = folders.files(folder)
        folders.check_size(folder, self._names, _LARGEST)
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        self.path = os.path.join(folder, folders.SNAPSHOTS, name)

    def moved(self, path: str) -> str:
        """Where a file or folder will be in the copy, or its own path if it is not copied."""
        name = os.path.relpath(path, self._folder)
        is_copied = name == "." or any(f"{each}/".startswith(f"{name}/") for each in self._names)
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
        except OSError as error:
            raise Invalid(f"--snapshot: {error.filename or self.path}: {error.strerror}") from None
