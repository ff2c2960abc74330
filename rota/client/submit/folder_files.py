"""Lists the files of a working folder that git does not ignore, for snapshots and packages."""

import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from rota.model.errors import Invalid
from rota.model.files.output_names import FILES_OF_RUNNING_JOBS
from rota.model.units import format_size

SNAPSHOTS = ".rota-snapshots"

_MADE_BY_ROTA = re.compile(
    rf"(^|/)({SNAPSHOTS}|{FILES_OF_RUNNING_JOBS}|rota-[\d.]+\.result)"
    r"(\.~\d+~)?(/|$)"
    r"|(^|/)rota-\d+(\.[^/]+)?\.(files|script)(\.~\d+~)?/"
)


def list_files(folder: str, excludes: Sequence[str] = ()) -> list[str]:
    """Returns the relative names of files and links, leaving out jobs' logs and snapshots too."""
    names = (name for name in _not_ignored(folder, excludes) if not _MADE_BY_ROTA.search(name))
    paths = {name: os.path.join(folder, name) for name in names}
    return sorted(name for name, at in paths.items() if os.path.islink(at) or os.path.isfile(at))


def empty_folders(folder: str, above: str) -> Iterator[str]:
    """Yields those in `above`. git does not list them, but a job may need one for its results."""
    for entry in os.scandir(os.path.join(folder, above)):
        with suppress(PermissionError):
            if entry.is_dir(follow_symlinks=False) and not os.listdir(entry):
                yield os.path.join(above, entry.name)


def check_size(
    folder: str, names: list[str] | Mapping[str, str], limit: int, *, follow_links: bool = False
) -> None:
    """A mapping has the path of each file by its name, since some may be outside the folder."""
    sizes: Counter[str] = Counter()  # by entry of the top folder
    for name in names:
        path = names[name] if isinstance(names, Mapping) else os.path.join(folder, name)
        size = os.stat(path, follow_symlinks=follow_links).st_size
        sizes[name.partition("/")[0]] += size
    if (total := sizes.total()) > limit:
        largest = max(sizes, key=sizes.__getitem__)
        raise Invalid(
            f"{folder} has {format_size(total)}, which is over the limit of {format_size(limit)}; "
            f"{largest} has {format_size(sizes[largest])}, and can be put in .gitignore"
        )


def _not_ignored(folder: str, excludes: Sequence[str]) -> Iterator[str]:
    if shutil.which("git") is None:
        if excludes or os.path.exists(os.path.join(folder, ".gitignore")):
            raise Invalid(f"git is needed to tell which files of {folder} are ignored")
        for above, folders, plain in os.walk(folder):
            yield from (os.path.relpath(f"{above}/{name}", folder) for name in plain + folders)
        return

    patterns = [f"--exclude={pattern}" for pattern in excludes]
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns]
    if _git(folder, "check-ignore", "-q", ".").returncode == 1:  # in a repository, and not ignored
        names = _git_names(folder, *listing)
        if patterns:
            names -= _git_names(folder, "ls-files", "-z", "--cached", "--ignored", *patterns)
    else:
        with tempfile.TemporaryDirectory() as empty:
            _git(empty, "init", "--bare", "-q")
            names = _git_names(folder, f"--git-dir={empty}", "--work-tree=.", *listing)

    for name in names:
        path = os.path.join(folder, name)
        if os.path.isdir(path) and not os.path.islink(path):  # a nested repository
            yield from (os.path.join(name, inner) for inner in _not_ignored(path, ()))
        else:
            yield name


def _git_names(folder: str, *words: str) -> set[str]:
    if (done := _git(folder, *words)).returncode:
        raise Invalid(f"git cannot list {folder}: {done.stderr.decode(errors='replace').strip()}")
    return set(map(os.fsdecode, done.stdout.split(b"\0"))) - {"", "./"}


def _git(folder: str, *words: str) -> "subprocess.CompletedProcess[bytes]":
    command = ["git", *words]
    return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
