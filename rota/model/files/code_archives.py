"""Checks the code archives of a Ray runtime environment, and makes them attachments of a job."""

import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from io import BytesIO
from typing import Any

from rota.model.errors import Invalid, did_you_mean
from rota.model.files.staged_paths import stays_inside
from rota.model.units import format_size

SCHEME = "rota://"  # as in rota://ATTACHMENT/FILE

_TAR_SUFFIXES = (".tar.gz", ".tgz", ".tar.xz")
SUFFIXES = (".zip", *_TAR_SUFFIXES, ".whl")

_MAX_UNPACKED_SIZE = 1 << 30
_KEYS = (
    "working_dir", "py_modules", "excludes", "env_vars", "pip", "uv", "conda", "config",
    "py_executable", "java_jars", "worker_process_setup_hook", "preload_modules", "nsight",
    "_nsight", "_rocprof_sys", "_ray_commit", "_ray_release", "_inject_current_ray",
)  # fmt: skip


def attach_archives(
    runtime_env: dict[str, Any], read: Callable[[str, str], tuple[str, bytes] | None]
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Returns the runtime environment with its local paths replaced, and the new attachments.

    `read` gets a key and a path or URL. It returns a file's name and content, or None for a URL
    that Ray can fetch itself.
    """
    for key in runtime_env:
        if key in ("container", "image_uri"):
            raise Invalid(f'unknown key "{key}"; it cannot be used under rota')
        if key not in _KEYS:
            raise Invalid(f'unknown key "{key}"{did_you_mean(str(key), _KEYS)}')
    variables, modules = runtime_env.get("env_vars") or {}, runtime_env.get("py_modules") or []
    if not isinstance(variables, dict) or not all(isinstance(v, str) for v in variables.values()):
        raise Invalid("env_vars: expected names with text values; put numbers in quotes")
    if not isinstance(modules, list):
        raise Invalid("py_modules: expected a list")
    for key in ("pip", "uv", "conda"):
        if not isinstance(runtime_env.get(key) or "", str | list | dict):
            raise Invalid(f"{key}: expected a file, a list or a mapping")
    attachments: dict[str, bytes] = {}

    def attach_one(key: str, location: object) -> str:
        if not isinstance(location, str) or location.startswith(SCHEME):
            raise Invalid(f"{key}: expected a path or URL, not {location!r}")
        if (file := read(key, location)) is None:
            return location
        name = f"package{len(attachments)}"
        attachments[name] = file[1]
        return f"{SCHEME}{name}/{file[0]}"

    attached = dict(runtime_env)
    if runtime_env.get("working_dir") is not None:
        attached["working_dir"] = attach_one("working_dir", runtime_env["working_dir"])
    if modules:
        attached["py_modules"] = [attach_one("py_modules", each) for each in modules]
    return attached, attachments


def check_archive(name: str, content: bytes) -> None:
    if not re.fullmatch(r"\w[\w.+-]{0,200}", name, re.ASCII) or not name.endswith(SUFFIXES):
        raise Invalid(f"{name!r} is not the name of a package, which ends in {', '.join(SUFFIXES)}")
    members = _tar_members if name.endswith(_TAR_SUFFIXES) else _zip_members
    total = 0
    for member, size in members(name, content):
        if not stays_inside(member.replace("\\", "/").encode(errors="replace")):
            raise Invalid(f"{name} has the name {member!r}, which leads out of its folder")
        total += size
    _check_size(name, total)


def _zip_members(name: str, content: bytes) -> list[tuple[str, int]]:
    try:
        members = zipfile.ZipFile(BytesIO(content)).infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise Invalid(f"{name} is not a zip file") from None
    return [(member.filename, member.file_size) for member in members]


def _tar_members(name: str, content: bytes) -> list[tuple[str, int]]:
    """Checks the size first, since tarfile reads a header of any length into memory."""
    unpacked = (lzma if content.startswith(b"\xfd7zXZ") else gzip).open(BytesIO(content))
    try:
        with unpacked:
            while unpacked.read(1 << 20):
                _check_size(name, unpacked.tell())
            unpacked.seek(0)
            with tarfile.open(fileobj=unpacked, mode="r:") as archive:
                return [(member.name, member.size) for member in archive]
    except (tarfile.TarError, OSError, EOFError, lzma.LZMAError, zlib.error):
        raise Invalid(f"{name} is not a whole tar file that is packed with gzip or xz") from None


def _check_size(name: str, size: int) -> None:
    if size > _MAX_UNPACKED_SIZE:
        raise Invalid(f"{name} unpacks to over {format_size(_MAX_UNPACKED_SIZE)}")
