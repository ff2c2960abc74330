"""Parses the paths and URLs of staged files, and gives each a name relative to the job's folder."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from rota.model.errors import Invalid
from rota.model.files.output_names import fill_placeholders

PARTIAL_OUTPUTS = b".rota-outputs"  # in a checkpoint, the outputs that the task had made so far
WORK_FOLDER = "work"  # in the scratch folder, where a staged task runs

_URL = re.compile(rb"([a-z][a-z0-9+.-]*)://", re.IGNORECASE)


def scheme_of(location: bytes) -> str | None:
    found = _URL.match(location)
    return found[1].decode().lower() if found else None


def stays_inside(name: bytes) -> bool:
    return bool(name) and not name.startswith(b"/") and b".." not in name.split(b"/")


def parse_input(text: bytes) -> tuple[bytes, bytes]:
    """Returns a source and its name. A path that leaves the folder keeps only its last part."""
    name, url = _split_url(text)
    source = url or text
    _check_url(source, "--stage-in", rb"(#sha256=[0-9a-fA-F]{64})?")
    if url is None and scheme_of(text):
        from urllib.parse import unquote_to_bytes

        path = re.split(rb"[?#]", text)[0].partition(b"://")[2]
        name = os.path.basename(unquote_to_bytes(path.partition(b"/")[2]).rstrip(b"/"))
    elif url is None:
        name = os.path.normpath(text)
        name = name if stays_inside(name) else os.path.basename(name)
    if not stays_inside(name):
        how = "; write it as NAME=URL" if scheme_of(source) else ""
        raise Invalid(f"--stage-in: {for_display(text)} has no name inside the job's folder{how}")
    return source, os.path.normpath(name)


def fill(text: bytes, values: Mapping[str, str]) -> bytes:
    return os.fsencode(fill_placeholders(os.fsdecode(text), values))


def inputs_of_task(
    inputs: Iterable[tuple[bytes, bytes]], values: Mapping[str, str]
) -> Iterator[tuple[bytes, bytes]]:
    """Yields each source and its name. A sweep value that is a whole path or URL is named anew."""
    for source, name in inputs:
        own_source, own_name = fill(source, values), fill(name, values)
        is_path = not scheme_of(source)
        if own_source != source and is_path and scheme_of(own_source):
            own_source, own_name = parse_input(own_source)
        elif not stays_inside(own_name):
            own_name = os.path.basename(os.path.normpath(own_name))
        yield own_source, os.path.normpath(own_name)


def parse_output(text: bytes) -> tuple[bytes, bytes | None]:
    name, url = _split_url(text)
    _check_url(url or b"", "--stage-out", b"")
    if scheme_of(name):
        raise Invalid(f"--stage-out: say what goes to {for_display(text)}, as NAME=URL")
    if not stays_inside(name):
        shown = for_display(name)
        raise Invalid(f"--stage-out: {shown} must be a relative path with no '..' in it")
    return os.path.normpath(name), url


def parse_encrypt_pattern(text: bytes) -> bytes:
    """Refuses a pattern that could never match, since its file would travel unencrypted."""
    if not stays_inside(text):
        shown = for_display(text)
        raise Invalid(f"--encrypt: {shown} must be a pattern for names inside the job's folder")
    return re.sub(rb"\{\w+\}", b"*", text)


def _check_url(location: bytes, option: str, fragment: bytes) -> None:
    if scheme_of(location):
        from urllib.parse import urlsplit

        try:
            _ = urlsplit(os.fsdecode(location)).port
        except ValueError as error:
            raise Invalid(f"{option}: {for_display(location)} is not a URL: {error}") from None
        if not re.fullmatch(rb"[^#]*" + fragment, location):
            unless = ", except for #sha256= and 64 hex digits" if fragment else ""
            raise Invalid(f"{option}: a URL may not have a #{unless}")


def _split_url(text: bytes) -> tuple[bytes, bytes | None]:
    name, _, url = text.partition(b"=")
    return (name, url) if scheme_of(url) and not scheme_of(text) else (text, None)


def for_display(location: bytes) -> str:
    """Returns a path or URL for display, without a password or query, which may be credentials."""
    if scheme_of(location):
        location = re.sub(rb"(?<=://)[^/]*@|\?.*", b"", location)
    return location.decode(errors="replace")


def checkpoint_name(task: str) -> bytes:
    return f"rota-checkpoint-{task}".encode()
