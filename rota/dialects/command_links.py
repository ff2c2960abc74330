"""Installs a dialect's commands in a folder, as small Python programs."""

import os
import shlex
import sys
from importlib import import_module
from pathlib import Path

import rota
from rota.model.errors import Refused

_MAX_SHEBANG_LENGTH = 127


def link(folder: Path, dialect: str) -> None:
    """Writes nothing if the folder already has another program with one of the names."""
    commands = programs(dialect)
    for path in (folder / name for name in commands):
        if os.path.lexists(path) and not _is_ours(path, dialect):
            raise Refused(f"{path} is there already, and is not rota's; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in commands.items():
        draft = folder / f".{name}.new"
        draft.write_text(text)
        draft.chmod(0o755)
        draft.replace(folder / name)


def programs(dialect: str) -> dict[str, str]:
    """Returns the text of each of a dialect's commands, by name."""
    package = import_module(f"rota.dialects.{dialect}.commands")
    return {name: _program(dialect, package.ENTRY, name) for name in package.COMMANDS}


def _program(dialect: str, entry: str, name: str) -> str:
    """Returns a program that calls `run(name)` in the module `entry`.

    A command needs only rota and the standard library, so `-IS` skips the site packages.
    """
    start = f"#!{sys.executable} -IS"
    if len(start) > _MAX_SHEBANG_LENGTH or any(map(str.isspace, sys.executable)):
        start = f"#!/bin/sh\n'''exec' {shlex.quote(sys.executable)} -IS \"$0\" \"$@\"\n'''"
    return (
        f"{start}\n{_mark(dialect)}\n"
        "import sys\n\n"
        f"sys.path.append({os.path.dirname(os.path.dirname(rota.__file__))!r})\n"
        f"from {entry} import run\n\n"
        f"sys.exit(run({name!r}))\n"
    )


def _mark(dialect: str) -> str:
    return f"# Made by `rota {dialect} link`."


def _is_ours(path: Path, dialect: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _mark(dialect).encode() in file.read(4096)
