"""Installs the q* commands in a folder, as small Python programs."""

import os
import shlex
import sys
from pathlib import Path

import rota
from rota.dialects.gridengine.commands import COMMANDS
from rota.model.errors import Refused

_MARK = "# Made by `rota gridengine link`."
_MAX_SHEBANG_LENGTH = 127


def link(folder: Path) -> None:
    """Writes nothing if the folder already has another program with one of the names."""
    for path in (folder / name for name in COMMANDS):
        if os.path.lexists(path) and not _is_ours(path):
            raise Refused(f"{path} is there already, and is not rota's; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name in COMMANDS:
        draft = folder / f".{name}.new"
        draft.write_text(_program(name))
        draft.chmod(0o755)
        draft.replace(folder / name)


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK.encode() in file.read(4096)


def _program(name: str) -> str:
    """A command needs only rota and the standard library, so `-IS` skips the site packages."""
    start = f"#!{sys.executable} -IS"
    if len(start) > _MAX_SHEBANG_LENGTH or any(map(str.isspace, sys.executable)):
        start = f"#!/bin/sh\n'''exec' {shlex.quote(sys.executable)} -IS \"$0\" \"$@\"\n'''"
    return (
        f"{start}\n{_MARK}\n"
        "import sys\n\n"
        f"sys.path.append({os.path.dirname(os.path.dirname(rota.__file__))!r})\n"
        "from rota.gridengine.entry import run\n\n"
        f"sys.exit(run({name!r}))\n"
    )
