"""Implements the staging client, which fetches a job's inputs and sends its outputs."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice

from rota.model.errors import RotaError, Unreachable
from rota.node.staging import encryption, protocol, stream_client
from rota.node.staging.encryption import FileCipher
from rota.node.staging.incoming_files import Draft
from rota.node.staging.outgoing_files import FileSource, batches
from rota.node.staging.protocol import Entry, Reply, Request, StreamAccess, TransferFailed

_TRIES = 3
_ONLY_INPUTS = protocol.List(with_checkpoint=False)


class StagingClient:
    def __init__(
        self,
        exchange: Callable[[bytes], bytes],
        open_stream: Callable[[bool], StreamAccess | None],
        secret: tuple[bytes, ...] = (),
        key: bytes = b"",
    ) -> None:
        """`exchange` sends a message to the worker and returns its reply. `key` is the worker's.

        `open_stream` is told whether the stream is for outputs. It returns None if none is free.
        """
        self._exchange, self._open_stream, self._secret = exchange, open_stream, secret
        self._may_stream = True
        self.cipher = FileCipher(secret, key)

    def ask(self, request: Request) -> Reply:
        message = protocol.wrap(request)
        for _ in range(_TRIES):
            try:
                return protocol.unwrap_reply(self._exchange(message))
            except protocol.Corrupt:
                continue
        raise TransferFailed(f"a staging message did not match its checksum in {_TRIES} tries")

    def fetch(self, folder: bytes, listing: protocol.List = _ONLY_INPUTS) -> Sequence[Entry]:
        """Fetches the inputs. Secret ones are encrypted to a key that exists only for this call."""
        private = os.urandom(32)
        public = encryption.public_key(private) if self._secret else b""
        draft, cipher = Draft(folder, "inputs"), FileCipher(self._secret, private)
        entries = self.ask(listing).entries
        for reply in self._transfer(protocol.Fetch(spans, public) for spans in batches(entries)):
            for piece in reply.pieces:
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

    def deliver(self, requests: Iterable[Request]) -> None:
        for is_content, group in groupby(requests, lambda each: isinstance(each, protocol.Put)):
            for _ in self._transfer(group) if is_content else map(self.ask, group):
                pass

    def _transfer(self, requests: Iterator[Request]) -> Iterator[Reply]:
        """Yields the replies to requests for file contents. Several of them go on a stream."""
        unanswered = deque(islice(requests, 2))
        while unanswered:
            if len(unanswered) > 1 and self._may_stream:
                yield from self._stream(unanswered, requests)
            if unanswered:
                yield self.ask(unanswered.popleft())
                unanswered.extend(islice(requests, 1))

    def _stream(self, unanswered: deque[Request], later: Iterator[Request]) -> Iterator[Reply]:
        """After a stream that has carried nothing, as behind a firewall, no other is tried."""
        try:
            access = self._open_stream(isinstance(unanswered[0], protocol.Put))
        except Unreachable:
            raise
        except RotaError:  # The worker cannot listen, or the gateway is of an earlier release.
            self._may_stream = False
            return
        if access is not None:
            self._may_stream = False
            for reply in stream_client.exchange(access, unanswered, later):
                self._may_stream = True
                yield reply
