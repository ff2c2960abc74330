"""A client and real worker processes, with direct streams between them on loopback."""

import asyncio
import os
import random
import socket
import ssl
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from rota.api.staging.stream_keys import new_stream_order
from rota.api.staging.worker_pool import StagingWorkers
from rota.model.errors import Invalid
from rota.node.spool import Spool
from rota.node.staging import protocol, stream_client
from rota.node.staging.client import StagingClient
from rota.node.staging.outgoing_files import FileSource, Unreadable
from rota.node.staging.protocol import (
    MAX_CONTENT_BYTES,
    AllowedPaths,
    Entry,
    Fetch,
    Piece,
    Put,
    Span,
    TransferFailed,
)
from rota.protocol.cluster_folder import ClusterFolder
from tests.support.waiting import until

LOOPBACK = "127.0.0.1"
CHUNKS = 6
MARKER = b"words that nobody else may read"
CONTENT = MARKER + random.Random(1).randbytes(CHUNKS * MAX_CONTENT_BYTES - 99)


class Gateways:
    """Stands in for the two gateways, and counts the chunks that go through them."""

    def __init__(self):
        for folder in ("home", "work"):
            Path(folder).mkdir()
        home = os.fsencode(Path("home").absolute())
        self.paths = AllowedPaths("1", home, {b"big": home + b"/big"}, {})
        spool = Spool(ClusterFolder(Path("cluster").absolute()), "a")
        spool.path.mkdir(parents=True)
        self.workers = StagingWorkers(spool)
        self.chunks = self.streams = 0
        self.network = lambda access: access
        self._earlier_children = set(psutil.Process().children())
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def client(self):
        key = self.workers.public_key("")
        return StagingClient(self._carry, self.open_stream, self.paths.secret, key)

    def _carry(self, message):
        self.chunks += isinstance(protocol.unwrap(message, protocol.Request), Put | Fetch)
        return self._run(self.workers.ask("", self.paths, message))

    def open_stream(self, is_for_outputs):
        self.streams += 1
        access = self._run(self.workers.open_stream("", self.paths, LOOPBACK, is_for_outputs))
        return access and self.network(access)

    def stage_in(self):
        Path("home/big").write_bytes(CONTENT)
        self.client().fetch(b"work")
        assert (os.listdir("work"), Path("work/big").read_bytes() == CONTENT) == (["big"], True)

    def stage_out(self):
        Path("work/big").write_bytes(CONTENT)
        client, source = self.client(), FileSource({b"big": b"work/big"})
        client.deliver(client.delivery_requests(source, source.entries()))
        assert (os.listdir("home"), Path("home/big").read_bytes() == CONTENT) == (["big"], True)

    def kill_workers(self):
        for worker in set(psutil.Process().children()) - self._earlier_children:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
                until(lambda worker=worker: not worker.is_running())

    def close(self):
        self.kill_workers()
        until(lambda: not asyncio.all_tasks(self._loop))
        self._run(asyncio.sleep(0))  # The loop closes the workers' pipes.
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


@pytest.fixture
def gateways():
    yield (gateways := Gateways())
    gateways.close()


both_directions = pytest.mark.parametrize("stage", [Gateways.stage_in, Gateways.stage_out])


def through_relay(access, change):
    """Puts a relay into a stream. `change` gets the count of bytes so far and the next bytes."""
    listener = socket.create_server((LOOPBACK, 0))

    def forward(source, target):
        passed = 0
        with suppress(OSError):
            while content := change(passed, source.recv(1 << 16)):
                target.sendall(content)
                passed += len(content)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def relay():
        worker = socket.create_connection((access.address, access.port))
        with listener, listener.accept()[0] as job, worker:
            threading.Thread(target=forward, args=(job, worker)).start()
            forward(worker, job)

    threading.Thread(target=relay).start()
    return replace(access, port=listener.getsockname()[1])


def replies_on(access, *requests):
    return list(stream_client.exchange(access, deque(requests), iter(())))


def request_for(name):
    status = os.stat(b"home/" + name)
    return Fetch([Span(Entry(name, status.st_mode, status.st_size, status.st_mtime_ns), 0, 1)], b"")


@both_directions
@pytest.mark.parametrize("secret", [(), (b"*",)])
def test_a_large_file_goes_on_one_stream_and_not_through_the_gateways(gateways, stage, secret):
    gateways.paths = replace(gateways.paths, secret=secret)
    stage(gateways)
    assert (gateways.streams, gateways.chunks) == (1, 0)


def test_a_small_file_needs_no_stream(gateways):
    Path("home/big").write_text("small")
    gateways.client().fetch(b"work")
    assert (gateways.streams, Path("work/big").read_text()) == (0, "small")


@both_directions
def test_a_stream_shows_no_content_to_the_network(gateways, stage):
    seen = bytearray()
    gateways.network = lambda access: through_relay(access, lambda _, new: seen.extend(new) or new)
    stage(gateways)
    assert (len(seen) > len(CONTENT), MARKER in seen) == (True, False)


@both_directions
def test_a_closed_port_is_tried_once_and_the_file_goes_through_the_gateways(gateways, stage):
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        gateways.network = lambda access: replace(access, port=closed.getsockname()[1])
        stage(gateways)
    assert (gateways.streams, gateways.chunks) == (1, CHUNKS)


def test_a_gateway_that_knows_no_streams_carries_the_file_itself(gateways):
    def refuse(_):
        raise Invalid("there is no such request")

    gateways.open_stream = refuse
    gateways.stage_in()
    assert gateways.chunks == CHUNKS


@both_directions
@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda new: bytes(len(new))], ids=["cut", "zero"]
)
def test_a_transfer_goes_on_from_where_its_stream_was_damaged(gateways, stage, damage):
    def change(passed, new):
        return damage(new) if passed > 3.5 * MAX_CONTENT_BYTES else new

    gateways.network = lambda access: through_relay(access, change)
    stage(gateways)
    assert (gateways.streams, gateways.chunks) == (2, 1)


@both_directions
def test_a_transfer_survives_the_death_of_its_worker(gateways, stage):
    def change(passed, new):
        if passed > MAX_CONTENT_BYTES and gateways.streams == 1 and not gateways.chunks:
            gateways.kill_workers()
        return new

    gateways.network = lambda access: through_relay(access, change)
    stage(gateways)
    assert gateways.chunks > 0


def test_a_stream_serves_only_the_job_that_has_its_password_and_only_once(gateways):
    Path("home/big").write_text("x")
    access, request = gateways.open_stream(False), request_for(b"big")
    socket.create_connection((LOOPBACK, access.port)).close()
    assert replies_on(replace(access, password=bytes(32)), request) == []
    assert replies_on(access, request)[0].pieces == (Piece(b"big", 0, b"x"),)
    assert replies_on(access, request) == []


def test_a_job_sends_nothing_to_a_worker_with_another_certificate(gateways):
    access = gateways.open_stream(True)
    other = replace(access, certificate=new_stream_order(LOOPBACK, True).certificate)
    with pytest.raises(ssl.SSLCertVerificationError):
        stream_client._connect(other)


def test_a_stream_for_inputs_reads_only_inputs_and_writes_nothing(gateways):
    Path("home/private").write_text("x")
    for request in (request_for(b"private"), Put([Piece(b"new", 0, b"x")]), protocol.Commit([])):
        assert replies_on(gateways.open_stream(False), request) == []
    assert os.listdir("home") == ["private"]


def test_an_attempt_that_was_given_up_cannot_write_into_the_draft_of_a_later_one(gateways):
    stale, later = gateways.open_stream(True), gateways.client()
    later.deliver([protocol.Discard(), Put([Piece(b"result", 0, b"fresh")])])
    assert replies_on(stale, Put([Piece(b"result", 0, b"stale")])) == []
    later.ask(protocol.Commit([Entry(b"result", 0o100644, 5, 0)]))
    assert Path("home/result").read_text() == "fresh"

    gateways.paths = replace(gateways.paths, is_superseded=True)
    assert gateways.open_stream(True) is None


def test_a_user_has_four_streams_and_further_files_go_through_the_gateways(gateways):
    first, *others = (gateways.open_stream(False) for _ in range(4))
    gateways.stage_in()
    assert (None in others, gateways.chunks) == (False, CHUNKS)

    replies_on(first, request_for(b"big"))
    assert until(lambda: gateways.open_stream(False))


def test_an_input_that_changes_on_a_stream_is_reported(gateways):
    def change(passed, new):
        if passed > MAX_CONTENT_BYTES:
            os.utime("home/big", (0, 0))
        return new

    gateways.network = lambda access: through_relay(access, change)
    with pytest.raises(TransferFailed, match="big changed while it was being sent"):
        gateways.stage_in()


def test_no_chunk_is_still_on_its_way_when_an_output_proves_unreadable(gateways):
    def requests():
        for number in range(3):
            yield Put([Piece(b"%d" % number, 0, CONTENT[:MAX_CONTENT_BYTES])])
        raise Unreadable(b"3", "it has gone")

    with pytest.raises(Unreadable):
        gateways.client().deliver(requests())
    assert [path.stat().st_size for path in Path("home").glob("*/files/*")] == [
        MAX_CONTENT_BYTES
    ] * 3
