"""Keeping what a `--ray` job wrote in its working folder, which is inside its scratch folder."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rota.model.files.output_names import filled, placeholders
from rota.model.files.ray_output_paths import HTTP_JOBS, kept_name
from rota.node.kinds.base import Brief, Verdict, tell
from rota.node.shepherd.move_aside import move_aside

# Where Ray unpacks each `working_dir`: that of the job's Ray, and those of any second Ray.
_UNPACKED = "ray/session_[0-9]*/runtime_resources/working_dir_files"
_PLACES = (_UNPACKED, f"ray-*/{_UNPACKED}")
_MARK = ".unpacked"  # added to the name of the job's own working folder, before the command starts
_LAST_RESORT = "/var/tmp"


class RayFiles:
    def __init__(self, brief: Brief, *, is_over_http: bool) -> None:
        order = brief.order
        self._brief = brief
        self._staging = order.kinds.staging if order.kinds else None
        name = kept_name(
            is_array=order.task is not None, is_over_http=is_over_http, is_first_host=not order.rank
        )
        self._name = filled(name, placeholders(order.job, order.task, brief.host))

    def clear_the_way(self) -> None:
        """A folder of this name is that of a job with the same id in another cluster."""
        if (target := self._target) is not None:
            with suppress(OSError):  # if there is anything to keep, `keep` tells why it cannot
                move_aside(os.fspath(target))

    def keep(self) -> None:
        if (made := self._collect()) is None:
            return
        if self._staging is not None and self._staging.outputs and not self._brief.order.rank:
            # The user has named the files that come back, as the command knows them.
            shutil.copytree(made, os.fsdecode(self._brief.folder), True, dirs_exist_ok=True)
            return

        why = "the job's folder is on another host"
        if (target := self._target) is not None:
            try:
                _move(made, target)
            except OSError as error:
                why = f"cannot write {target}: {error.strerror or 'the copy failed'}"
            else:
                shown = self._name if self._staging else target
                tell(f"what the job wrote in its working folder is kept in {shown}")
                return
        raise Verdict("missing_output", f"{why}; {self._keep_elsewhere(made)}")

    def _keep_elsewhere(self, made: Path) -> str:
        what, host = "what it wrote in its working folder", self._brief.host
        for place in self._other_places(os.path.basename(self._name)):
            with suppress(OSError):
                _move(made, place)
                return f"{what} is kept on {host}, in {place}"
        return f"{what} is lost, since {host} has no other room for it"

    @staticmethod
    def _other_places(name: str) -> Iterator[Path]:
        with suppress(OSError):
            (folder := Path.home() / HTTP_JOBS).mkdir(parents=True, exist_ok=True)
            yield folder / name
        with suppress(OSError):
            yield Path(tempfile.mkdtemp(prefix="rota-", dir=_LAST_RESORT), name)

    @property
    def _target(self) -> Path | None:
        """With a snapshot, the job's own folder is not the one in which the command starts."""
        if self._staging is not None:
            folder = None if self._brief.order.rank else self._brief.folder
        else:
            folder = os.environb.get(b"ROTA_SUBMIT_DIR", self._brief.folder)
        return None if folder is None else Path(os.fsdecode(folder), self._name)

    def _collect(self) -> Path | None:
        """One folder with all that the job wrote. Any further working folders go inside it."""
        scratch = Path(self._brief.scratch)
        places = [place for pattern in _PLACES for place in scratch.glob(pattern)]
        found = [each for place in places for each in _working_folders(place)]
        found.sort(key=lambda each: not Path(f"{each[0]}{_MARK}").exists())
        made = [folder for folder, since in found if _keep_only_newer(folder, since)]
        for folder in made[1:]:
            move_aside(os.fspath(made[0] / folder.name))
            folder.rename(made[0] / folder.name)
        return made[0] if made else None


def _working_folders(place: Path) -> Iterator[tuple[Path, int]]:
    """Each with the moment at which it had been unpacked, or 0 if that is not known.

    One that `ray.init` or a task asked for has no mark. But Ray's last step is to delete the
    archive beside it, so if it is the only one, the time of the folder above tells.
    """
    folders = [each for each in place.iterdir() if each.is_dir() and not each.is_symlink()]
    for folder in folders:
        if (mark := Path(f"{folder}{_MARK}")).exists():
            yield folder, mark.stat().st_mtime_ns
        elif not Path(f"{folder}.zip").exists():  # or it was still being unpacked
            yield folder, place.stat().st_mtime_ns if len(folders) == 1 else 0


def _keep_only_newer(top: Path, since: int) -> bool:
    """Delete what came with the job, and Python's caches. Says whether anything is left."""
    for above, folders, files in os.walk(top, topdown=False):
        is_cache = os.path.basename(above) == "__pycache__"
        for path in (os.path.join(above, name) for name in (*files, *folders)):
            with suppress(OSError):  # a folder that still has files stays
                found = os.lstat(path)
                is_data = stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)
                if stat.S_ISDIR(found.st_mode):
                    os.rmdir(path)
                elif is_cache or not is_data or found.st_ctime_ns <= since:
                    os.unlink(path)
    return any(top.iterdir())


def _move(source: Path, target: Path) -> None:
    """If this fails, the source is whole, and no part of a copy is left."""
    move_aside(os.fspath(target))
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
