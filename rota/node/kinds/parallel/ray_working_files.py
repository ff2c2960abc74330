"""Saves what a `--ray` job wrote in its working folder, before its scratch folder is removed."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rota.model.files.output_names import fill_placeholders, placeholders
from rota.model.files.ray_output_paths import HTTP_JOBS_FOLDER, ray_output_folder
from rota.node.kinds.base import StarterInput, write_to_log
from rota.node.kinds.command_process import StepFailure
from rota.node.shepherd.numbered_backup import move_aside

# Ray unpacks each `working_dir` here. The second pattern is for any second Ray in the job.
_UNPACKED = "ray/session_[0-9]*/runtime_resources/working_dir_files"
_UNPACKED_PATTERNS = (_UNPACKED, f"ray-*/{_UNPACKED}")
_MARKER = ".unpacked"  # A file with this suffix marks the job's own working folder.
_FALLBACK_FOLDER = "/var/tmp"


class RayFiles:
    def __init__(self, starter_input: StarterInput, *, is_over_http: bool) -> None:
        order = starter_input.order
        self._input = starter_input
        self._staging = order.kinds.staging if order.kinds else None
        name = ray_output_folder(
            is_array=order.task is not None, is_over_http=is_over_http, is_first_host=not order.rank
        )
        self._name = fill_placeholders(name, placeholders(order.job, order.task, self._input.host))

    def move_old_folder_aside(self) -> None:
        """An existing folder of this name belongs to a job with the same id in another cluster."""
        if (target := self._target) is not None:
            with suppress(OSError):  # If there is anything to save, `save` reports the error.
                move_aside(target)

    def save(self) -> None:
        if (written := self._collect()) is None:
            return
        if self._staging is not None and self._staging.outputs and not self._input.order.rank:
            # The user has named the outputs to stage out, relative to the working folder.
            shutil.copytree(written, os.fsdecode(self._input.folder), True, dirs_exist_ok=True)
            return

        why = "the job's folder is on another host"
        if (target := self._target) is not None:
            try:
                _move(written, target)
            except OSError as error:
                why = f"cannot write {target}: {error.strerror or 'the copy failed'}"
            else:
                shown = self._name if self._staging else target
                write_to_log(f"what the job wrote in its working folder is kept in {shown}")
                return
        raise StepFailure("missing_output", f"{why}; {self._save_elsewhere(written)}")

    def _save_elsewhere(self, written: Path) -> str:
        what, host = "what it wrote in its working folder", self._input.host
        for place in self._other_places(os.path.basename(self._name)):
            with suppress(OSError):
                _move(written, place)
                return f"{what} is kept on {host}, in {place}"
        return f"{what} is lost, since {host} has no other room for it"

    @staticmethod
    def _other_places(name: str) -> Iterator[Path]:
        with suppress(OSError):
            (folder := Path.home() / HTTP_JOBS_FOLDER).mkdir(parents=True, exist_ok=True)
            yield folder / name
        with suppress(OSError):
            yield Path(tempfile.mkdtemp(prefix="rota-", dir=_FALLBACK_FOLDER), name)

    @property
    def _target(self) -> Path | None:
        """With a snapshot, the job's own folder is not the one in which the command starts."""
        if self._staging is not None:
            folder = None if self._input.order.rank else self._input.folder
        else:
            folder = os.environb.get(b"ROTA_SUBMIT_DIR", self._input.folder)
        return None if folder is None else Path(os.fsdecode(folder), self._name)

    def _collect(self) -> Path | None:
        """Gathers all that the job wrote in one folder. Further working folders go inside it."""
        scratch = Path(self._input.scratch)
        places = [place for pattern in _UNPACKED_PATTERNS for place in scratch.glob(pattern)]
        found = [each for place in places for each in _working_folders(place)]
        found.sort(key=lambda each: not Path(f"{each[0]}{_MARKER}").exists())
        written = [folder for folder, since in found if _delete_unchanged(folder, since)]
        for folder in written[1:]:
            move_aside(written[0] / folder.name)
            folder.rename(written[0] / folder.name)
        return written[0] if written else None


def _working_folders(place: Path) -> Iterator[tuple[Path, int]]:
    """Yields each working folder with the time when it was unpacked, or 0 if that is unknown.

    One that `ray.init` or a task asked for has no marker. But Ray's last step is to delete the
    archive beside it, so if it is the only one, the mtime of its parent gives the time.
    """
    folders = [each for each in place.iterdir() if each.is_dir() and not each.is_symlink()]
    for folder in folders:
        if (marker := Path(f"{folder}{_MARKER}")).exists():
            yield folder, marker.stat().st_mtime_ns
        elif not Path(f"{folder}.zip").exists():  # If it exists, unpacking had not finished.
            yield folder, place.stat().st_mtime_ns if len(folders) == 1 else 0


def _delete_unchanged(top: Path, since: int) -> bool:
    """Deletes the files that came with the job, and Python's caches. Says whether any is left."""
    for parent, folders, files in os.walk(top, topdown=False):
        is_cache = os.path.basename(parent) == "__pycache__"
        for path in (os.path.join(parent, name) for name in (*files, *folders)):
            with suppress(OSError):  # A folder that still has files stays.
                found = os.lstat(path)
                is_data = stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)
                if stat.S_ISDIR(found.st_mode):
                    os.rmdir(path)
                elif is_cache or not is_data or found.st_ctime_ns <= since:
                    os.unlink(path)
    return any(top.iterdir())


def _move(source: Path, target: Path) -> None:
    """If this fails, the source is intact, and no partial copy is left."""
    move_aside(target)
    try:
        source.rename(target)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    target.mkdir()
    try:
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    except OSError:
        shutil.rmtree(target, ignore_errors=True)
        raise
