"""Unpacks the archives that came with a job, so that Ray can send them on to the job's nodes."""

from __future__ import annotations

import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path
from typing import Any


def unpacked(runtime_env: dict[str, Any], scratch: str) -> dict[str, Any]:
    """Replaces the job's attachments, which were checked at submission, by local paths."""
    if location := runtime_env.get("working_dir"):
        runtime_env["working_dir"] = str(_unpack(location, scratch) or location)
    if locations := runtime_env.get("py_modules"):
        runtime_env["py_modules"] = [path for each in locations for path in _modules(each, scratch)]
    return runtime_env


def _modules(location: str, scratch: str) -> list[str]:
    """Ray takes each folder, Python file or wheel as a module, and refuses any other file."""
    if (folder := _unpack(location, scratch)) is None:
        return [location]
    modules = []
    for path in folder.iterdir():
        if path.is_dir() or path.suffix in (".py", ".whl"):
            modules.append(str(path))
        else:
            print(f"rota: py_modules: {path.name} is not a module; skipping it", file=sys.stderr)
    return modules


def _unpack(location: str, scratch: str) -> Path | None:
    """Returns the unpacked folder, or None for a URL that Ray can fetch itself."""
    if not location.startswith("rota://"):
        return None
    attachment, name = location.removeprefix("rota://").split("/")
    source, folder = os.environ[f"ROTA_FILE_{attachment.upper()}"], Path(scratch, attachment)
    folder.mkdir()
    if name.endswith(".whl"):
        shutil.copyfile(source, folder / name)
    elif name.endswith(".zip"):
        with zipfile.ZipFile(source) as archive:
            for member in archive.infolist():
                _keep_executable(archive.extract(member, folder), member.external_attr >> 16)
    else:
        _untar(source, folder)
    return folder


def _untar(source: str, folder: Path) -> None:
    """Creates no links. A link to a file in the archive becomes a copy of that file."""
    with tarfile.open(source) as archive:
        for member in archive:
            path = folder / member.name
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
                continue
            try:
                content = archive.extractfile(member)
            except (KeyError, RecursionError):  # The link leads outside, or in a circle.
                content = None
            if content is None:
                print(f"rota: {member.name} is not a file; skipping it", file=sys.stderr)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "wb") as file:
                shutil.copyfileobj(content, file)
            _keep_executable(str(path), member.mode)


def _keep_executable(path: str, mode: int) -> None:
    os.chmod(path, os.stat(path).st_mode | mode & 0o111)
