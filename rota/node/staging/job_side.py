"""The job's end of a transfer."""

import os
from collections.abc import Callable, Iterator, Sequence

from rota.node.staging import encryption, protocol
from rota.node.staging.encryption import Seal
from rota.node.staging.incoming_files import Draft
from rota.node.staging.outgoing_files import Source, loads
from rota.node.staging.protocol import Entry, Reply, Request

_TRIES = 3


class Courier:
    def __init__(
        self, carry: Callable[[bytes], bytes], secret: tuple[bytes, ...] = (), key: bytes = b""
    ) -> None:
        """`carry` takes a parcel to the porter and brings the reply. `key` is the porter's."""
        self._carry, self._secret = carry, secret
        self.seal = Seal(secret, key)

    def ask(self, request: Request) -> Reply:
        parcel = protocol.wrap(request)
        for _ in range(_TRIES):
            try:
                return protocol.reply_in(self._carry(parcel))
            except protocol.Corrupt:
                continue
        raise protocol.Failed(f"a parcel did not match its checksum, {_TRIES} times running")

    def fetch(
        self, folder: bytes, *, with_checkpoint: bool = False, is_first_run: bool = False
    ) -> Sequence[Entry]:
        """Secret files come encrypted to a key that exists only for this call."""
        private = os.urandom(32)
        public = encryption.public_key(private) if self._secret else b""
        draft, seal = Draft(folder, "inputs"), Seal(self._secret, private)
        entries = self.ask(protocol.List(with_checkpoint, is_first_run)).entries
        for spans in loads(entries):
            for piece in self.ask(protocol.Fetch(spans, public)).pieces:
                draft.write(seal.open(piece))
        draft.commit(entries, sync=False)
        return entries

    def consignment(
        self, source: Source, entries: list[Entry], *, is_checkpoint: bool = False
    ) -> Iterator[Request]:
        """The requests that deliver some files, to be sent now or kept for later."""
        yield protocol.Discard()
        for spans in loads(entries):
            yield protocol.Put([self.seal.close(source.read(span)) for span in spans])
        yield protocol.Commit(entries, is_checkpoint)
