"""Clients that stall, flood or send rubbish, on the gateway's socket and on the web port."""

import asyncio
import json
import resource
import signal
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import rota
from rota.api import connection as line
from rota.api.user_limits import RateLimits
from rota.model import size_limits
from rota.protocol import framing
from rota.protocol.connection import Connection, socket_path
from tests.support.bad_input import JUNK, Rubbish
from tests.support.waiting import until
from tests.support.web import call

HOSTS = framing.frame(b'{"version": 1, "op": "hosts"}')


@pytest.fixture
def unharmed(cluster):
    """At the end, a job runs and no daemon has had to restart."""
    before = cluster.pids("scheduler"), cluster.pids("gateway")
    yield cluster
    assert cluster.api.submit("true").wait().state == "succeeded"
    assert (cluster.pids("scheduler"), cluster.pids("gateway")) == before


@pytest.fixture
def connect(unharmed):
    def connect(*, web=False):
        if web:
            connection = socket.create_connection((url.hostname, url.port))
        else:
            (connection := socket.socket(socket.AF_UNIX)).connect(socket_path(unharmed.home))
        return stack.enter_context(connection)

    url = urlsplit(unharmed.api.status()["web_url"])
    with ExitStack() as stack:
        connect.close_all = stack.close
        yield connect


@pytest.fixture
def many_descriptors():
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < 4096:
        pytest.skip("needs 4,096 descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (usual, most))


def is_served(cluster):
    with suppress(rota.Refused), closing(Connection(cluster.home)) as connection:
        return connection.request({"op": "hosts"})[0][0]["cpus"] == 4
    return False


def test_clients_that_stall_hold_up_nobody(cluster, connect):
    for half in (HOSTS[:3], HOSTS[:-3], framing.HEADER.pack(2, 1 << 30) + b"{}x"):
        connect().sendall(half)
    for half in (b"", b"GET / HT", b"POST /api/jobs/ HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"):
        connect(web=True).sendall(half)
    deaf = connect()
    deaf.setblocking(False)
    with suppress(BlockingIOError):
        while True:  # which ends only if the gateway stops reading
            deaf.sendall(framing.frame(b"{}") * 1000)

    assert cluster.api.submit("true").wait().state == "succeeded"
    assert call(cluster, "GET", "/api/version")[0] == 200


@pytest.mark.slow
def test_others_are_served_during_a_flood(cluster, connect):
    def flood(connection, frame):
        with suppress(OSError):
            while True:
                connection.sendall(frame)

    def listen(connection):
        with suppress(OSError):
            while connection.recv(1 << 20):
                heard.add(connection)

    listing = framing.frame(b'{"version": 1, "op": "jobs", "select": {"all": true}}')
    large = framing.frame(framing.encode({"version": 1, "op": "wait", "ids": [[]] * 500_000}))
    floods = {connect(): frame for frame in [framing.frame(b"{}") * 9999, large, *[listing] * 20]}
    heard, threads = set(), [threading.Thread(target=flood, args=each) for each in floods.items()]
    threads += [threading.Thread(target=listen, args=[each]) for each in floods]
    for thread in threads:
        thread.start()
    try:
        until(lambda: heard == set(floods))
        assert cluster.api.submit("true").wait().state == "succeeded"
    finally:
        for connection in floods:
            connection.shutdown(socket.SHUT_RDWR)
        for thread in threads:
            thread.join()


@pytest.mark.parametrize(
    ("rubbish", "message"),
    [
        (b"GET / HTTP/1.1\r\n", "the request is over the limit of 16M"),
        (framing.HEADER.pack(2, 2**32 - 1), "data is over the limit of 1G"),
        (framing.frame(b"[1"), "JSON object"),
        (framing.frame(b"\xff\xfe{"), "JSON object"),
        (framing.frame(b"[" * 1_000_000), "JSON object"),
        (framing.frame(b'{"version": %s}' % (b"9" * 100_000)), "JSON object"),
        (framing.frame(b'{"version": "\\ud800"}'), "speaks version"),
        (framing.frame(b'{"version": 1, "op": ["\\ud800"]}'), "op"),
        (framing.frame(b'{"version": 1, "op": "\\ud800"}'), "request"),
        (framing.frame(b'{"version": 1, "op": "hosts", "encoding": "utf-16"}'), "encoding"),
        (framing.frame(b'{"version": 1, "op": "wait", "ids": [], "timeout": NaN}'), "finite"),
    ],
    ids=range(11),
)
def test_rubbish_gets_a_refusal(cluster, rubbish, message):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(socket_path(cluster.home))
        connection.sendall(rubbish)
        reply = json.loads(connection.recv(1 << 16)[framing.HEADER.size :])
    assert (reply["error"] in ("Invalid", "Refused"), message in reply["message"]) == (True, True)


@pytest.mark.slow
def test_rubbish_never_makes_a_real_cluster_fail(unharmed):
    """Submissions are only tried out, and nothing is changed, since other tests follow."""
    rubbish, connection, answered = Rubbish(0, time.time()), Connection(unharmed.home), 0
    rubbish.last_job = int(unharmed.api.submit("true").id)
    for request in (rubbish.request() for _ in range(500)):
        if request["op"] == "submit":
            request["dry_run"] = True
        elif "token" in request:
            continue
        connection.send({"version": framing.VERSION, **request})
        reply, _ = connection.receive()
        assert reply.get("error") in (None, "Invalid", "Refused", "NotFound"), request
        answered += "result" in reply
    assert answered > 50


@pytest.mark.slow
def test_rubbish_on_the_web_port_is_the_clients_error(unharmed, connect):
    odd = ["%ff", "%00", "%ED%A0%80", "9" * 400, "9" * 400 + "s", "%C2%B2", "1.9", "*[" * 2000]
    paths = ["/jobs/{}", "/jobs?q={}", "/jobs?state={}", "/?period={}", "/?key={}", "/api/jobs/{}"]
    for path in (path.format(each) for path in [*paths, "/api/packages/gcs/{}"] for each in odd):
        assert call(unharmed, "GET", path)[0] < 500, path

    keys = ("entrypoint", "submission_id", "entrypoint_num_cpus", "entrypoint_resources")
    bodies = [{key: junk} for key in keys for junk in JUNK]
    bodies += [{"metadata": {key: str(junk)}} for key in ("gpus", "time", "queue") for junk in JUNK]
    bodies += [{"runtime_env": {key: junk}} for key in ("working_dir", "env_vars") for junk in JUNK]
    too_large = {"entrypoint": "true", "entrypoint_memory": 2**50}  # so that none becomes a job
    for body in [
        b"[" * 100_000,
        b"\xff",
        *(json.dumps(too_large | each).encode() for each in bodies),
    ]:
        assert call(unharmed, "POST", "/api/jobs/", body)[0] == 400, body[:200]

    for head in (
        b"\0\xff" * 99,
        b"GET / HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer \xff\r\n\r\n",
    ):
        (connection := connect(web=True)).sendall(head)
        assert connection.recv(4096).split()[1] in (b"400", b"403")


@pytest.mark.slow
def test_a_user_has_only_so_many_connections(cluster, many_descriptors, connect):
    cluster.api.hosts()  # on a connection that stays open
    for _ in range(size_limits.CONNECTIONS.maximum - 50):  # other tests have left a few
        connect()
    assert is_served(cluster)
    for _ in range(50):
        connect()

    assert f"over the limit of {size_limits.CONNECTIONS}" in cluster.rota("jobs", status=1).stderr
    assert call(cluster, "GET", "/api/version")[0] == 429
    assert cluster.api.submit("true").wait().state == "succeeded"
    connect.close_all()
    until(lambda: is_served(cluster))


@pytest.mark.slow
def test_the_connections_of_a_users_jobs_do_not_keep_the_user_out(unharmed, many_descriptors):
    def hold_connections(path, count):
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
        held = [socket.socket(socket.AF_UNIX) for _ in range(count)]
        for connection in held:
            connection.connect(path)
            connection.sendall(HOSTS)
            connection.recv(1)
        Path("connected").touch()
        signal.pause()

    Path("gateway").symlink_to(socket_path(unharmed.home))
    job = unharmed.api.submit(partial(hold_connections, "gateway", size_limits.CONNECTIONS.maximum))
    until(Path("connected").exists)
    unharmed.rota("cancel", job.id)


def test_a_user_has_only_so_much_under_way(cluster, connect):
    def refusal():
        try:
            cluster.api.gateway.exchange({"op": "hosts"}, bytes(1 << 20))
        except rota.Refused as error:
            return str(error)

    for _ in range(size_limits.IN_FLIGHT.maximum // size_limits.PAYLOAD.maximum):
        connect().sendall(framing.HEADER.pack(0, size_limits.PAYLOAD.maximum) + bytes(1 << 20))
    assert f"over the limit of {size_limits.IN_FLIGHT}" in refusal()
    assert is_served(cluster)
    connect.close_all()
    until(lambda: refusal() is None)


@pytest.mark.slow
def test_strangers_on_the_web_port_make_way(cluster, many_descriptors, connect):
    first, *_ = [connect(web=True) for _ in range(size_limits.ANONYMOUS_CONNECTIONS.maximum + 200)]
    first.settimeout(60)
    with suppress(ConnectionResetError):
        assert first.recv(1) == b""
    assert call(cluster, "GET", "/api/version")[0] == 200


def test_one_users_limit_is_not_anothers():
    limits = RateLimits()
    with ExitStack() as held:
        held.enter_context(limits.reserve_bytes("ada", size_limits.IN_FLIGHT.maximum))
        for _ in range(size_limits.CONNECTIONS.maximum):
            held.enter_context(limits.count_connection("ada"))
        for more in (
            lambda: limits.reserve_bytes("ada", 1),
            lambda: limits.count_connection("ada"),
        ):
            with pytest.raises(rota.Refused, match="under way on this host for ada"):
                held.enter_context(more())
        held.enter_context(limits.reserve_bytes("bob", 1))
        held.enter_context(limits.count_connection("bob"))
    assert limits.concurrency_limit("ada") is not limits.concurrency_limit("bob")


def test_a_large_frame_that_never_ends_is_given_up(monkeypatch):
    async def receive():
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        with (
            closing(writer),
            closing(line.ClientConnection(reader, writer, "ada", RateLimits())) as each,
        ):
            await each.receive()

    monkeypatch.setattr(line, "FRAME_TIMEOUT", 0)
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.sendall(framing.HEADER.pack(0, 1 << 20))
        with pytest.raises(ConnectionAbortedError):
            asyncio.run(receive())
