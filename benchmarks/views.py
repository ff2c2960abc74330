"""What the page and `rota top` take from an array, and how quick they are with many jobs."""

import fcntl
import os
import struct
import subprocess
import sys
import termios
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from statistics import median

import rota
from benchmarks.array import rota_rate
from benchmarks.rig import Figure, throw_away_cluster, timed

ROUNDS = 5
JOBS = 100_000
PAGES = ("", "jobs", "hosts", "shares")
_REFRESH = 3.0


def measure() -> Iterator[Figure]:
    with throw_away_cluster(slots=2) as cluster:
        rounds = []
        for _ in range(ROUNDS):
            alone = rota_rate(cluster)
            with _watched(cluster):
                rounds.append((alone, rota_rate(cluster)))
        detail = "; ".join(f"{watched:,.0f}/s against {alone:,.0f}/s" for alone, watched in rounds)
        ratio = median(watched / alone for alone, watched in rounds)
        yield Figure("array rate, watched / not", ratio, detail, at_least=0.9)

        _fill(cluster)
        seconds = [timed(lambda page=page: _fetch(cluster, f"{page}?period=2h")) for page in PAGES]
        detail = ", ".join(f"/{page} {each:.2f}" for page, each in zip(PAGES, seconds, strict=True))
        yield Figure(f"seconds for a page, with {JOBS:,} jobs", max(seconds), detail)


def _fetch(cluster: rota.Cluster, path: str) -> None:
    answer = cluster.gateway.query("token")
    headers = {"Authorization": f"Bearer {answer['token']}"}
    request = urllib.request.Request(f"{answer['web_url']}/{path}", headers=headers)
    with urllib.request.urlopen(request) as response:
        response.read()


def _fill(cluster: rota.Cluster) -> None:
    options = {"name": "held", "hold": True}
    fields = {"command": ["true"], "cwd": "/", "environment": {}, "umask": 0, "options": options}

    def submit(count: int) -> None:
        for _ in range(count):
            cluster.gateway.change("submit", **fields)

    threads = [threading.Thread(target=submit, args=[JOBS // 50]) for _ in range(50)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@contextmanager
def _watched(cluster: rota.Cluster) -> Iterator[None]:
    """The requests of an open page, which visits every part in turn, and a real `rota top`."""
    master, slave = os.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
    environment = os.environ | {"ROTA_HOME": cluster.home, "TERM": "xterm"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    top = subprocess.Popen([sys.executable, "-m", "rota", "top"], env=environment, **streams)
    os.close(slave)
    is_over, is_drawn = threading.Event(), threading.Event()

    def read_screen() -> None:
        with suppress(OSError):
            while True:
                if b"hosts up" in os.read(master, 65536):
                    is_drawn.set()

    def browse() -> None:
        for page in cycle(PAGES):
            began = time.monotonic()
            _fetch(cluster, page)
            if is_over.wait(min(max(_REFRESH, 20 * (time.monotonic() - began)), 10)):
                return

    threads = [threading.Thread(target=work) for work in (read_screen, browse)]
    for thread in threads:
        thread.start()
    try:
        if not is_drawn.wait(30):
            raise SystemExit("rota top showed nothing")
        yield
    finally:
        is_over.set()
        top.terminate()
        top.wait()
        for thread in threads:
            thread.join()
        os.close(master)
