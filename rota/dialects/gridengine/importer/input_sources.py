"""Reads a cell's configuration from a folder of `qconf` dumps, or by running the cell's `qconf`."""

import os
import re
import subprocess
from pathlib import Path

from rota.dialects.gridengine.importer.qconf_parser import Cell, lines_of
from rota.model.errors import Invalid, RotaError
from rota.model.files.text_encoding import LATIN_1, decode

# For each kind of object, one option of qconf lists the names, and another shows an object.
_OPTIONS = {
    "queue": ("sql", "sq"),
    "host": ("sel", "se"),
    "host group": ("shgrpl", "shgrp"),
    "parallel environment": ("spl", "sp"),
    "checkpoint environment": ("sckptl", "sckpt"),
    "calendar": ("scall", "scal"),
    "quota": ("srqsl", "srqs"),
    "access list": ("sul", "su"),
    "project": ("sprjl", "sprj"),
    "user": ("suserl", "suser"),
    "operator": ("so", None),
    "manager": ("sm", None),
    "host configuration": ("sconfl", None),
}
_LISTS = {listing: kind for kind, (listing, _) in _OPTIONS.items()}
_LISTS |= {"operators": "operator", "managers": "manager"}
_NO_OBJECTS = re.compile(r"no .* defined|no sharetree( element)?|No resource quota set found")
_MAX_DUMP_SIZE = 32 << 20
_NAMES_PER_CALL = 100
_TIMEOUT = 120


def from_folder(folder: Path) -> Cell:
    if not folder.is_dir():
        raise Invalid(f"{folder} is not a folder; give one that holds what qconf printed")
    cell = Cell()
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if not path.is_file() or is_hidden:
            continue
        text = _text_of(path) if path.stat().st_size <= _MAX_DUMP_SIZE else "\0"
        lines = [line for _, line in lines_of(text, "")]
        listed = _LISTS.get(re.split(r"[\W_]", path.stem)[-1])  # such as qconf_sql.txt

        if path.name in ("sge_request", "sge_request.txt"):
            cell.request = lines
        elif not lines or _NO_OBJECTS.fullmatch(lines[0]) or cell.read(text, str(path)):
            continue
        elif listed and all(len(line.split()) == 1 for line in lines):
            cell.listed.setdefault(listed, []).extend(lines)
        else:
            cell.skipped.append(str(path))
    if not cell.dumps:
        wanted = "the output of a command such as `qconf -sq all.q`"
        raise Invalid(f"{folder} has no file with {wanted}")
    return cell


def from_live_cell() -> Cell:
    qconf, cell = _real_qconf(), Cell()
    for words in (["-sconf"], ["-ssconf"], ["-sc"], ["-sstree"], ["-se", "global"]):
        cell.read(_run_qconf(qconf, words), f"qconf {' '.join(words)}")
    for kind, (listing, showing) in _OPTIONS.items():
        names = cell.listed[kind] = _run_qconf(qconf, [f"-{listing}"]).split()
        for start in range(0, len(names) if showing else 0, _NAMES_PER_CALL):
            some = names[start : start + _NAMES_PER_CALL]
            words = [word for name in some for word in (f"-{showing}", name)]
            cell.read(_run_qconf(qconf, words), f"qconf -{showing}")

    if root := os.environ.get("SGE_ROOT"):
        path = Path(root, os.environ.get("SGE_CELL", "default"), "common", "sge_request")
        cell.request = read_lines(path) if path.exists() else []
    return cell


def read_lines(path: Path) -> list[str]:
    return [line for _, line in lines_of(_text_of(path), str(path))]


def _text_of(path: Path) -> str:
    return decode(path.read_bytes(), str(path), LATIN_1)


def _real_qconf() -> Path:
    """Finds `qconf` on PATH, skipping the one that `rota gridengine link` has installed."""
    for folder in os.get_exec_path():
        path = Path(folder, "qconf").absolute()
        if path.is_file() and os.access(path, os.X_OK):
            with path.open("rb") as file:
                if b"rota.gridengine.entry" not in file.read(4096):
                    return path
    advice = "source the cell's settings.sh, or give a folder of dumps"
    raise RotaError(f"Grid Engine's qconf is not on PATH; {advice}")


def _run_qconf(qconf: Path, words: list[str]) -> str:
    try:
        done = subprocess.run(
            [qconf, *words], stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise RotaError(f"{qconf} {words[0]} gave no answer in {_TIMEOUT}s") from None
    message = decode(done.stderr or done.stdout, str(qconf), LATIN_1).strip()
    if _NO_OBJECTS.fullmatch(message):
        return ""
    if done.returncode:
        raise RotaError(f"{qconf} {words[0]} failed: {message}")
    return decode(done.stdout, str(qconf), LATIN_1)
