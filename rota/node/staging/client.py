"""Implements the staging client, which fetches a job's inputs and sends its outputs."""

import os
from collections.abc import Callable, Iterator, Sequence

from rota.node.staging import encryption, protocol
from rota.node.staging.encryption import FileCipher
from rota.node.staging.incoming_files import Draft
from rota.node.staging.outgoing_files import FileSource, batches
from rota.node.staging.protocol import Entry, Reply, Request, TransferFailed

_TRIES = 3


class StagingClient:
    def __init__(
        self, exchange: Callable[[bytes], bytes], secret: tuple[bytes, ...] = (), key: bytes = b""
    ) -> None:
        """`exchange` sends a message to the worker and returns its reply. `key` is the worker's."""
        self._exchange, self._secret = exchange, secret
        self.cipher = FileCipher(secret, key)

    def ask(self, request: Request) -> Reply:
        message = protocol.wrap(request)
        for _ in range(_TRIES):
            try:
                return protocol.unwrap_reply(self._exchange(message))
            except protocol.Corrupt:
                continue
        raise TransferFailed(f"a staging message did not match its checksum in {_TRIES} tries")

    def fetch(
        self, folder: bytes, *, with_checkpoint: bool = False, is_first_run: bool = False
    ) -> Sequence[Entry]:
        """Fetches the inputs. Secret ones are encrypted to a key that exists only for this call."""
        private = os.urandom(32)
        public = encryption.public_key(private) if self._secret else b""
        draft, cipher = Draft(folder, "inputs"), FileCipher(self._secret, private)
        entries = self.ask(protocol.List(with_checkpoint, is_first_run)).entries
        for spans in batches(entries):
            for piece in self.ask(protocol.Fetch(spans, public)).pieces:
                draft.write(cipher.decrypt(piece))
        draft.commit(entries, sync=False)
        return entries

    def delivery_requests(
        self, source: FileSource, entries: list[Entry], *, is_checkpoint: bool = False
    ) -> Iterator[Request]:
        """Yields the requests that deliver some files, to be sent now or stored for later."""
        yield protocol.Discard()
        for spans in batches(entries):
            yield protocol.Put([self.cipher.encrypt(source.read(span)) for span in spans])
        yield protocol.Commit(entries, is_checkpoint)
