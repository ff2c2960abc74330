"""A client over HTTPS beside a local one, and what a flood of bad tokens costs an array."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import rota
from benchmarks.rig import Figure, throw_away_cluster, timed

ROUNDS = 5
FILES = 2000
CALLS = 50_000
TASKS = 3000
# It sends requests with a wrong token as fast as they are refused, and then prints their number.
FLOOD = """
import http.client, select, ssl, sys
context, refused = ssl.create_default_context(cafile=sys.argv[2]), 0
connection = http.client.HTTPSConnection(sys.argv[1], context=context)
while not select.select([sys.stdin], [], [], 0)[0]:
    connection.request("POST", "/api/v1/jobs", b"{}", {"Authorization": "Bearer wrong"})
    with connection.getresponse() as response:
        response.read()
        refused += response.status == 403
print(refused)
"""


def measure() -> Iterator[Figure]:
    with TemporaryDirectory() as kept, TemporaryDirectory() as project:
        config = f"web: {{https: true, remote_folder: {kept}}}"
        with throw_away_cluster(slots=2, config=config) as local:
            yield _flood(local)
            remote = rota.connect(local.status()["web_url"], token=local.token())
            with chdir(project):
                yield from _remote_against_local(remote, local)


def _remote_against_local(remote: rota.Cluster, local: rota.Cluster) -> Iterator[Figure]:
    def compare(name: str, work: Callable[[rota.Cluster], None]) -> Figure:
        pairs = [[timed(partial(work, each)) for each in (remote, local)] for _ in range(ROUNDS)]
        ours, theirs = map(median, zip(*pairs, strict=True))
        return Figure(
            f"{name}, remote / local", ours / theirs, f"{ours:.3f} s against {theirs:.3f} s"
        )

    yield compare("one job", _run)
    yield compare(f"{CALLS:,} executor calls", _map)
    for number in range(FILES):
        Path(f"{number}.py").write_bytes(os.urandom(5000))
    first = timed(partial(_run, remote))
    figure = compare(f"one job with {FILES:,} files", _run)
    yield figure._replace(detail=f"{figure.detail}; {first:.1f} s with the upload")


def _run(cluster: rota.Cluster) -> None:
    if cluster.submit("true").wait().state != "succeeded":
        raise SystemExit("a job has failed")


def _map(cluster: rota.Cluster) -> None:
    with cluster.executor() as pool:
        if sum(pool.map(abs, range(CALLS))) != sum(range(CALLS)):
            raise SystemExit("the executor gave wrong results")


def _flood(cluster: rota.Cluster) -> Figure:
    def run_array() -> None:
        if (
            cluster.submit("true", array=range(TASKS), stdout=os.devnull).wait().state
            != "succeeded"
        ):
            raise SystemExit("a task has failed")

    calm, flooded, refused = [], [], list[int]()
    for _ in range(ROUNDS):
        calm.append(timed(run_array))
        with _flooding(cluster, refused):
            flooded.append(timed(run_array))
    rates = f"{TASKS / median(flooded):,.0f}/s against {TASKS / median(calm):,.0f}/s"
    detail = f"{rates}, with {sum(refused) / sum(flooded):,.0f} refusals a second"
    return Figure("array under a flood / without", median(calm) / median(flooded), detail)


@contextmanager
def _flooding(cluster: rota.Cluster, refused: list[int]) -> Iterator[None]:
    address = cluster.status()["web_url"].removeprefix("https://")
    command = [sys.executable, "-c", FLOOD, address, cluster.gateway.home.web_certificate]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as flood:
        yield
        refused.append(int(flood.communicate()[0]))
