"""Copies a job's folder at submission, so that a `--snapshot` job runs in the copy."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rota.client.submit import folder_files, snapshot_cleanup
from rota.model.errors import Invalid, Refused, RotaError
from rota.protocol.connection import GatewayClient

_LARGEST = 1 << 30
# setuptools names each package's folder in a table like `MAPPING = {'lab': '/home/ada/lab/lab'}`.
_PACKAGE_FOLDER = re.compile(r"""['"]\w+['"]: ['"](/[^'"]+)['"]""")


class Snapshot:
    def __init__(self, folder: str, import_folders: list[str]) -> None:
        self._folder = folder
        self._names = folder_files.list_files(folder)
        self._names += self._built_modules(import_folders)
        folder_files.check_size(folder, self._names, _LARGEST)
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        self.path = os.path.join(folder, folder_files.SNAPSHOTS, name)

    def _built_modules(self, import_folders: list[str]) -> list[str]:
        """Finds the modules that editable installs have built in place, which git ignores."""
        markers = (Path(self._folder, n) for n in self._names if n.endswith("/__init__.py"))
        built = {
            os.path.relpath(path, self._folder)
            for marker in markers
            if any(map(marker.is_relative_to, import_folders))
            for path in marker.parent.iterdir()
            if path.suffix in (".py", ".so")
        }
        return sorted(built.difference(self._names))

    def path_in_copy(self, path: str) -> str:
        """Returns where a file or folder will be in the copy, or `path` if it is not copied."""
        name = os.path.relpath(path, self._folder)
        if name.startswith("../"):
            return path
        is_copied = name == "." or any(f"{each}/".startswith(f"{name}/") for each in self._names)
        return os.path.normpath(os.path.join(self.path, name)) if is_copied else path

    @contextmanager
    def created(self) -> Iterator[None]:
        """Makes the copy, and removes it again if the job is refused."""
        try:
            self._copy()
            yield
        except (Invalid, Refused):
            shutil.rmtree(self.path, ignore_errors=True)
            raise

    def register(self, gateway: GatewayClient, job: str) -> None:
        """Records the snapshot's job, so that it can be pruned later, and prunes old snapshots."""
        with suppress(OSError, RotaError):  # The job exists now, so its id must reach the user.
            snapshot_cleanup.write_manifest(self.path, gateway.home.path, job, self._fingerprints)
            snapshot_cleanup.prune(os.path.dirname(self.path), gateway)

    def _copy(self) -> None:
        try:
            os.makedirs(self.path)
            Path(self.path).with_name(".gitignore").write_text("*\n")
            for name in self._names:
                source, target = os.path.join(self._folder, name), os.path.join(self.path, name)
                os.makedirs(os.path.dirname(target), exist_ok=True)
                if os.path.islink(source):
                    aim = os.path.join(os.path.dirname(source), os.readlink(source))
                    os.symlink(self.path_in_copy(os.path.abspath(aim)), target)
                else:
                    shutil.copy2(source, target)
            for above in {"", *map(os.path.dirname, self._names)}:
                for name in folder_files.empty_folders(self._folder, above):
                    os.makedirs(os.path.join(self.path, name), exist_ok=True)
            fingerprint = snapshot_cleanup.fingerprint
            self._fingerprints = {name: fingerprint(self.path, name) for name in self._names}
        except OSError as error:
            raise Invalid(f"--snapshot: {error.filename or self.path}: {error.strerror}") from None


def plan_snapshot(folder: str, variables: dict[str, str], programs: list[str]) -> Snapshot:
    """Changes the job's search paths so that they, and its editable installs, lead to the copy."""
    installed = _editable_installs(programs, variables)
    snapshot = Snapshot(folder, installed)
    if copied := [each for each in installed if snapshot.path_in_copy(each) != each]:
        paths = filter(None, [variables.get("PYTHONPATH"), *copied])
        variables["PYTHONPATH"] = os.pathsep.join(paths)
    for name in variables.keys() & {"PATH", "PYTHONPATH"}:
        entries = variables[name].split(os.pathsep)
        new = (snapshot.path_in_copy(each) if os.path.isabs(each) else each for each in entries)
        variables[name] = os.pathsep.join(new)
    return snapshot


def _editable_installs(programs: list[str], variables: dict[str, str]) -> list[str]:
    """Finds the folders from which a job's Python imports packages installed with `pip -e`.

    It searches the Python environments that contain these programs, and the user's own packages.
    """
    found = (shutil.which(program, path=variables.get("PATH")) for program in programs)
    prefixes = [Path(path).absolute().parent.parent for path in found if path]
    prefixes.append(Path(variables.get("HOME", "/"), ".local"))
    sites = (site for prefix in prefixes for site in prefix.glob("lib/python*/site-packages"))
    return list(dict.fromkeys(folder for site in sites for folder in _folders_added_by(site)))


def _folders_added_by(site: Path) -> Iterator[str]:
    """Like Python, this skips a `.pth` file that it cannot read."""
    for file in (each for each in sorted(site.glob("*.pth")) if os.access(each, os.R_OK)):
        yield from filter(os.path.isabs, os.fsdecode(file.read_bytes()).splitlines())
    for file in sorted(site.glob("__editable___*_finder.py")):
        table = re.search(r"(?m)^MAPPING\b.*", os.fsdecode(file.read_bytes()))
        yield from map(os.path.dirname, _PACKAGE_FOLDER.findall(table[0] if table else ""))
