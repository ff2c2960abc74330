"""Reads tasks' output files for a gateway, and copes with file systems that hang."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import Future

from rota.node.tasks import output_reader_process
from rota.node.user_identity import Identity
from rota.protocol.read_log_chunk import Excerpt

_TIMEOUT = 10.0
_MOST_HUNG = 64  # for each user
_HANGS = "its file system does not answer"


class OutputReader:
    """Each read has its own thread, because hung reads would use up a shared pool."""

    def __init__(self, timeout: float = _TIMEOUT) -> None:
        self._timeout = timeout
        self._hung: dict[tuple[Identity | None, str], Future[Excerpt | str]] = {}

    async def read(
        self, identity: Identity | None, path: str, position: int, since: float
    ) -> Excerpt | str:
        """Returns a part of the file, or an error message."""
        self._hung = {key: each for key, each in self._hung.items() if not each.done()}
        if (identity, path) in self._hung:
            return _HANGS
        if Counter(owner for owner, _ in self._hung)[identity] >= _MOST_HUNG:
            return f"{_MOST_HUNG} of your outputs hang on this host, so no more are read for now"

        found: Future[Excerpt | str] = Future()
        found.set_running_or_notify_cancel()

        def work() -> None:
            try:
                found.set_result(output_reader_process.read(identity, path, position, since))
            except (OSError, ValueError) as error:
                found.set_result(str(error))

        threading.Thread(target=work, daemon=True).start()
        try:
            async with asyncio.timeout(self._timeout):
                return await asyncio.wrap_future(found)
        except TimeoutError:
            self._hung[identity, path] = found
            return _HANGS
