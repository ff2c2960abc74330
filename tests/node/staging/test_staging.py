"""A client and a worker on real folders, with the link between them in the test's hands."""

import http.server
import os
import random
import threading
from functools import partial
from hashlib import sha256
from pathlib import Path

import pytest
from msgspec.structs import replace

from rota.node.staging import encryption, protocol, worker
from rota.node.staging.client import StagingClient
from rota.node.staging.log_shipping import LogSender
from rota.node.staging.outgoing_files import FileSource
from rota.node.staging.protocol import (
    MAX_CONTENT_BYTES,
    AllowedPaths,
    Commit,
    Entry,
    Fetch,
    Piece,
    Put,
    Span,
    TransferFailed,
)
from rota.node.staging.urls import Urls

KEY = b"k" * 32
FILE = 0o100644


class Link:
    def __init__(self, secret=()):
        for folder in ("home", "work"):
            Path(folder).mkdir()
        home = os.fsencode(Path("home").absolute())
        self.terms = AllowedPaths("1", home, {b"in": home + b"/in"}, {}, 0o022, secret, KEY)
        self.client = StagingClient(self._carry, lambda _: None, secret, encryption.public_key(KEY))
        self.seen = bytearray()
        self.there = self.back = lambda chunk: chunk
        self.repeats = 1

    def _carry(self, chunk):
        for _ in range(self.repeats):
            reply = worker.answer(self.terms, self.there(chunk))
        self.seen += chunk + reply
        return self.back(reply)

    def consignment(self, *names, **options):
        source = FileSource({name.encode(): f"work/{name}".encode() for name in names})
        return list(self.client.delivery_requests(source, source.entries(), **options))

    def send(self, *names, **options):
        for request in self.consignment(*names, **options):
            self.client.ask(request)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def tree(folder):
    paths = Path(folder).rglob("*")
    return {str(each.relative_to(folder)): each.is_file() and each.read_bytes() for each in paths}


def damaging(times):
    """It flips a bit in so many of the chunks that carry a file."""
    left = iter(range(times))

    def damage(chunk):
        if len(chunk) < 5000 or next(left, None) is None:
            return chunk
        return chunk[:3000] + bytes([chunk[3000] ^ 1]) + chunk[3001:]

    return damage


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_folder_goes_there_and_back_whole_even_if_every_chunk_arrives_twice(repeats):
    link, big = Link(), random.Random(1).randbytes(2 * MAX_CONTENT_BYTES + 5)
    link.repeats = repeats
    write({"home/in/big": big, "home/in/a/b/empty": b"", os.fsdecode(b"home/in/\xff \n*"): b"odd"})
    Path("home/in/nothing").mkdir()
    Path("home/in/big").chmod(0o4750)
    link.client.fetch(b"work")
    assert tree("work") == tree("home")

    Path("work/in").rename("work/out")
    link.send("out")
    assert tree("home/out") == tree("home/in")
    assert sorted(os.listdir("home")) == ["in", "out"]
    before, after = os.stat("home/in/big"), os.stat("home/out/big")
    assert (after.st_mode & 0o7777, after.st_mtime_ns) == (0o750, before.st_mtime_ns)


def test_links_are_followed_and_those_that_lead_nowhere_are_left():
    link = Link()
    write({"elsewhere/file": b"far", "home/in/near": b"near"})
    for name, target in {"far": "../../elsewhere", "round": ".", "broken": "nothing"}.items():
        Path("home/in", name).symlink_to(target)
    os.mkfifo("home/in/pipe")
    link.client.fetch(b"work")
    assert tree("work/in") == {"near": b"near", "far": False, "far/file": b"far"}


@pytest.mark.parametrize("direction", ["there", "back"])
def test_a_corrupted_chunk_is_sent_again_and_at_last_refused(direction):
    link, content = Link(), random.Random(2).randbytes(9000)
    source, arrived = ("work/in", "home/in") if direction == "there" else ("home/in", "work/in")
    move = partial(link.send, "in") if direction == "there" else partial(link.client.fetch, b"work")
    write({source: content})

    setattr(link, direction, damaging(3))
    with pytest.raises(TransferFailed, match="did not match its checksum"):
        move()
    assert not Path(arrived).exists()
    setattr(link, direction, damaging(2))
    move()
    assert Path(arrived).read_bytes() == content


def test_outputs_appear_whole_or_not_at_all():
    link = Link()
    write({"work/a": b"new", "work/z/b": b"new", "home/a": b"older", "home/z": b"in the way"})
    *rest, commit = link.consignment("a", "z")
    for request in rest:
        link.client.ask(request)
    with pytest.raises(TransferFailed, match="z is a file already"):
        link.client.ask(commit)
    assert Path("home/a").read_bytes() == b"older"

    Path("home/z").unlink()
    link.client.ask(protocol.Discard())
    with pytest.raises(TransferFailed, match="a has not arrived whole"):
        link.client.ask(commit)
    write({"home/z/other": b"kept"})
    link.send("a", "z")
    assert tree("home") == {"a": b"new", "z": False, "z/b": b"new", "z/other": b"kept"}


@pytest.mark.parametrize("name", [b"../out", b"a/../../../../out", b"link/out", b"/out", b""])
def test_no_name_can_write_outside_its_folder(name, tmp_path):
    link = Link()
    name = os.fsencode(Path.cwd()) + name if name.startswith(b"/") else name
    Path("home/link").symlink_to("..")
    requests = Put([Piece(name, 0, b"x")]), Commit([Entry(name, FILE, 1, 0)])
    with pytest.raises(TransferFailed, match="job's folder"):
        list(map(link.client.ask, requests))
    link.client.ask(protocol.Discard())
    assert (sorted(os.listdir()), os.listdir("home")) == (["home", "work"], ["link"])


@pytest.mark.parametrize("name", [b"private", b"in/../private", b"/etc/passwd"])
def test_only_the_jobs_inputs_can_be_read(name):
    link = Link()
    write({"home/in/a": b"", "home/private": b"x"})
    with pytest.raises(TransferFailed, match="not among the job's files"):
        link.client.ask(Fetch([Span(Entry(name, FILE, 1, 0), 0, 1)], b""))


def test_an_input_that_changes_on_the_way_is_noticed():
    link = Link()
    write({"home/in": b"first"})
    link.back = lambda reply: write({"home/in": b"the second"}) or reply
    with pytest.raises(TransferFailed, match="in changed while it was being sent"):
        link.client.fetch(b"work")


def test_chosen_files_are_encrypted_both_ways_and_cannot_be_altered():
    link = Link(secret=(b"*.key",))
    write({"home/in/a.key": b"open sesame", "home/in/plain": b"nothing to hide"})
    link.client.fetch(b"work")
    Path("work/in").rename("work/out")
    link.send("out")
    assert tree("home/out") == tree("home/in")
    assert (b"sesame" in link.seen, link.seen.count(b"nothing to hide")) == (False, 2)

    piece = link.consignment("out")[1].pieces[0]
    for forged in (replace(piece, name=b"b.key"), replace(piece, content=b"x" * 99)):
        with pytest.raises(TransferFailed, match="was altered"):
            link.client.ask(Put([forged]))


def test_a_checkpoint_replaces_the_last_one_and_comes_back_only_if_it_is_asked_for():
    link, name = Link(), "rota-checkpoint-1"
    link.repeats = 2
    write({f"home/{name}/old": b"1", f"work/{name}/new": b"2", "home/in": b""})
    link.send(name, is_checkpoint=True)
    assert tree(f"home/{name}") == {"new": b"2"}
    listings = [protocol.List(with_checkpoint=each) for each in (False, True)]
    assert [len(link.client.fetch(b"work", each)) for each in listings] == [
        1,
        3,
    ]
    link.send(is_checkpoint=True)
    assert os.listdir("home") == ["in"]


def logging_link():
    link = Link()
    link.terms = replace(link.terms, logs={"stdout": b"home/log"}, kept="kept")
    return link, LogSender("work/log", "stdout", b"log", 1)


def add(path, text):
    with open(path, "a") as file:
        file.write(text)


def test_a_log_arrives_once_however_often_its_pieces_are_sent():
    link, log = logging_link()
    link.repeats = 2
    for line in ("same\n", "same\n", "other\n"):
        add("work/log", line)
        log.send(link.client)
        add("home/log", "another task's\n")
    assert Path("home/log").read_text().replace("another task's\n", "") == "same\nsame\nother\n"


@pytest.mark.parametrize("arrived", ["one\n", "on", ""])
def test_a_log_goes_on_from_what_arrived_of_a_piece_whose_reply_was_lost(arrived):
    def lose(_):
        raise ConnectionResetError

    link, log = logging_link()
    add("work/log", "one\n")
    link.back = lose
    with pytest.raises(ConnectionResetError):
        log.send(link.client)
    Path("home/log").write_text(arrived)

    link.back = lambda reply: reply
    add("work/log", "two\n")
    log.send(link.client)
    assert Path("home/log").read_text() == "one\ntwo\n"


def test_the_outputs_of_an_attempt_that_was_given_up_do_not_replace_those_of_a_later_one():
    link = Link()
    write({"work/result": b"stale", "home/result": b"fresh"})
    link.terms = replace(link.terms, is_superseded=True)
    link.send("result")
    assert Path("home/result").read_bytes() == b"fresh"


@pytest.mark.parametrize("name", ["a[1].txt", "a*.txt", "d[1]"])
def test_a_url_is_never_taken_for_a_pattern(name):
    write({"far/a1.txt": b"wrong", "far/d1/f1": b"wrong"})
    write({"far/a[1].txt": b"right", "far/a*.txt": b"right", "far/d[1]/f[1]": b"right"})
    Urls("").get(f"local://{Path('far', name).absolute()}", target := Path("got"))
    files = [target] if target.is_file() else list(target.iterdir())
    assert [file.read_bytes() for file in files] == [b"right"]


@pytest.fixture
def web():
    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/short":
                return super().do_GET()
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 10\r\n\r\nfour")
            return None

        def do_PUT(self):
            write(
                {
                    self.translate_path(self.path): self.rfile.read(
                        int(self.headers["Content-Length"])
                    )
                }
            )
            self.send_response(201)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_urls_are_fetched_checked_and_put(web):
    urls = Urls("")
    write({"served": b"content"})
    urls.get(f"{web}/served#sha256={sha256(b'content').hexdigest()}", Path("got/it"))
    urls.put(Path("got/it"), f"{web}/up", b"a b/c")
    urls.put(Path("got/it"), Path("copy/it").absolute().as_uri(), None)
    assert Path("up/a b/c").read_bytes() == Path("copy/it").read_bytes() == b"content"

    login = web.replace("//", "//ada:hunter2@")
    for url, told in {
        f"{web}/served#sha256=00": "its SHA-256 is ed70",
        f"{web}/short": "stopped 6 bytes short",
        f"{login}/missing?key=hunter2": f"cannot fetch {web}/missing: HTTP Error 404",
    }.items():
        with pytest.raises(TransferFailed, match=told) as failure:
            urls.get(url, Path("bad"))
        assert "hunter2" not in str(failure.value)


def test_other_schemes_come_through_fsspec_or_a_plug_in():
    plug_in = b'#!/bin/sh\necho "$1 $2" > "$3"; echo jammed >&2; [ $1 = get ]'
    write(
        {
            "a": b"content",
            "bin/rota-transfer-tape": plug_in,
        }
    )
    Path("bin/rota-transfer-tape").chmod(0o755)
    urls = Urls("bin")
    urls.put(Path("a"), "memory://bucket/folder", b"a")
    urls.get("memory://bucket/folder", Path("b"))
    urls.get("tape://7/$(x)", Path("c"))
    assert (tree("b"), Path("c").read_text()) == ({"a": b"content"}, "get tape://7/$(x)\n")
    with pytest.raises(TransferFailed, match="cannot write tape://8: jammed"):
        urls.put(Path("a"), "tape://8", None)
