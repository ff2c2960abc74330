"""Reads the Ray runtime environment of `--runtime-env`, and packs the folders that it names."""

import json
import os
import re
import zipfile
from io import BytesIO
from pathlib import Path
from typing import Any

from rota.client.submit import folder_files
from rota.config import yaml_document
from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.files import code_archives, text_encoding


def pack(given: str | dict[str, Any]) -> dict[str, bytes]:
    """Returns the job's attachments. As in Ray, paths are relative to the current folder."""
    try:
        runtime_env = _inline_requirements(_read(given))
        excludes = runtime_env.pop("excludes", None) or []
        if not isinstance(excludes, list):
            raise Invalid("excludes: expected a list")
        swapped, attachments = code_archives.attach_archives(
            runtime_env, lambda key, place: _package(key, place, excludes)
        )
        return attachments | {"runtime_env": json.dumps(swapped, default=os.fspath).encode()}
    except OSError as error:
        raise Invalid(f"--runtime-env: cannot read {error.filename}: {error.strerror}") from None
    except (Invalid, TypeError) as error:
        raise Invalid(f"--runtime-env: {error}") from None


def _read(given: str | dict[str, Any]) -> dict[str, Any]:
    if isinstance(given, dict):
        return dict(json.loads(json.dumps(given, default=os.fspath)))
    if given.lstrip().startswith("{"):
        return _mapping(os.fsencode(given), "the text")
    return _mapping(Path(given).read_bytes(), given)


def _mapping(content: bytes, name: str) -> dict[str, Any]:
    found = yaml_document.load_typed(content, name)
    if not isinstance(found, dict):
        raise Invalid(f"{name} should have keys and values, such as `working_dir: .`")
    return found


def _inline_requirements(runtime_env: dict[str, Any]) -> dict[str, Any]:
    """Replaces the names of requirements files by their contents, as the host may not see them."""
    for key in ("pip", "uv"):
        if isinstance(path := runtime_env.get(key), str):
            text = text_encoding.decode(Path(path).read_bytes(), path, text_encoding.LATIN_1)
            runtime_env[key] = text.strip().splitlines()
    if isinstance(path := runtime_env.get("conda"), str) and path.endswith((".yml", ".yaml")):
        runtime_env["conda"] = _mapping(Path(path).read_bytes(), path)
    return runtime_env


def _package(key: str, place: str, excludes: list[str]) -> tuple[str, bytes] | None:
    if "://" in place:
        return None
    path = Path(place).expanduser().resolve(strict=True)
    if place.endswith(code_archives.SUFFIXES) and path.is_file():
        name = re.sub(r"^\W|[^\w.+-]", "_", Path(place).name[-200:], flags=re.ASCII)
        code_archives.check_archive(name, content := path.read_bytes())
        return name, content
    if key == "working_dir" and not path.is_dir():
        endings = ", ".join(code_archives.SUFFIXES)
        raise Invalid(f"working_dir: {place} is neither a folder nor a file that ends in {endings}")

    folder, names = path.parent, [path.name]
    if path.is_dir():
        folder, names = path, folder_files.list_files(str(path), excludes)
    if link := next((name for name in names if (folder / name).is_dir()), None):
        raise Invalid(f"{key}: {link} is a link to a folder; name it in py_modules or in excludes")
    names = [name for name in names if (folder / name).exists()]
    folder_files.check_size(str(folder), names, size_limits.ATTACHMENTS.maximum, follow_links=True)
    above = path.name if key == "py_modules" and path.is_dir() else ""
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name in names:
            try:
                archive.write(folder / name, os.path.join(above, name))
            except UnicodeEncodeError:
                raise Invalid(f"{key}: the name {name!r} is not UTF-8") from None
    return "folder.zip", buffer.getvalue()
