"""Downloads and uploads staged files at URLs, from the job's own host and with its variables."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import quote, unquote, urlsplit

from rota.model.files.staged_paths import for_display, stays_inside
from rota.node.capabilities import PLUG_IN
from rota.node.staging.incoming_files import PREFIX
from rota.node.staging.protocol import TransferFailed, describe_error

if TYPE_CHECKING:
    from http.client import HTTPResponse

_TIMEOUT = 60.0
_WEB = ("http", "https")


class Urls:
    def __init__(self, path: str) -> None:
        """`path` is the PATH on which the site's transfer plug-ins are looked up."""
        self._path = path

    def get(self, url: str, target: Path) -> None:
        """A URL may end in #sha256=HEX."""
        url, _, digest = url.partition("#sha256=")
        scheme = urlsplit(url).scheme
        with _reporting_errors("fetch", url):
            target.parent.mkdir(parents=True, exist_ok=True)
            if plug_in := shutil.which(PLUG_IN + scheme, path=self._path):
                _run_plug_in(plug_in, "get", url, target)
            elif scheme in _WEB:
                _download(url, target)
            elif scheme == "file":
                source = _local(url)
                (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
            else:
                _get_by_fsspec(url, target)
            if not target.exists():
                raise TransferFailed("nothing arrived")
            if digest:
                with open(target, "rb") as file:
                    found = hashlib.file_digest(file, "sha256").hexdigest()
                if found != digest.lower():
                    raise TransferFailed(f"its SHA-256 is {found}, and not {digest}")

    def put(self, source: Path, url: str, inside: bytes | None) -> None:
        """With `inside`, the URL is a folder's, and the file gets that name in it."""
        scheme = urlsplit(url).scheme
        if inside is not None:
            folder, mark, query = url.partition("?")
            name = quote(inside) if scheme in (*_WEB, "file") else os.fsdecode(inside)
            url = f"{folder.removesuffix('/')}/{name}{mark}{query}"
        with _reporting_errors("write", url):
            if plug_in := shutil.which(PLUG_IN + scheme, path=self._path):
                _run_plug_in(plug_in, "put", url, source)
            elif scheme in _WEB:
                with open(source, "rb") as file:
                    _open_url(url, file, source.stat().st_size).close()
            elif scheme == "file":
                target = _local(url)
                target.parent.mkdir(parents=True, exist_ok=True)
                draft = target.with_name(f"{PREFIX.decode()}{os.urandom(6).hex()}")
                try:
                    os.replace(shutil.copy(source, draft), target)
                finally:
                    draft.unlink(missing_ok=True)
            else:
                import fsspec

                system, remote = fsspec.url_to_fs(url)
                system.put_file(str(source), remote)


@contextmanager
def _reporting_errors(verb: str, url: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each of fsspec's back ends has its own exceptions.
        public = for_display(os.fsencode(url))
        why = describe_error(error).replace(url, public) or repr(error)
        raise TransferFailed(f"cannot {verb} {public}: {why}") from None


def _get_by_fsspec(url: str, target: Path) -> None:
    """Fetches file by file, because fsspec's `get` takes `[`, `*` and `?` for a pattern."""
    import fsspec

    system, remote = fsspec.url_to_fs(url)
    if not system.isdir(remote):
        system.get_file(remote, str(target))
        return
    target.mkdir(exist_ok=True)
    for path in system.find(remote):
        name = os.path.relpath(f"/{path}", f"/{remote}")
        if path.endswith("/") or not stays_inside(os.fsencode(name)):
            continue  # An object store may list a folder's marker, or any key at all.
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        system.get_file(path, str(target / name))


def _local(url: str) -> Path:
    if (parts := urlsplit(url)).netloc not in ("", "localhost"):
        raise TransferFailed("a file URL has three slashes, as in file:///data")
    return Path(unquote(parts.path))


def _run_plug_in(plug_in: str, verb: str, url: str, path: Path) -> None:
    command = plug_in, verb, url, path
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TransferFailed(last or f"{plug_in} exited with status {done.returncode}")


def _download(url: str, target: Path) -> None:
    with _open_url(url) as response, open(target, "wb") as file:
        shutil.copyfileobj(response, file, 1 << 20)
        if response.length:
            raise TransferFailed(f"the server stopped {response.length:,} bytes short")


def _open_url(url: str, body: BinaryIO | None = None, size: int = 0) -> "HTTPResponse":
    from base64 import b64encode
    from urllib.request import Request, urlopen

    parts = urlsplit(url)
    login, _, place = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=place).geturl(), body, method="PUT" if body else "GET")
    if login:
        credentials = b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {credentials}")
    if body is not None:
        request.add_header("Content-Length", str(size))
        request.add_header("Content-Type", "application/octet-stream")
    response: HTTPResponse = urlopen(request, timeout=_TIMEOUT)
    return response
