"""Staging a large file in and out between two hosts, beside `cat | nc` over the same link.

rota's time is that of a whole `rota run`, so it includes the job's start and the sync to disk.
"""

import filecmp
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.machine_cluster import USER, join, start_head, throw_away_machines
from benchmarks.rig import Figure, timed
from tests.support.machines import Machine
from tests.support.waiting import until

SIZE = 1 << 30
ROUNDS = 3
PORT = 5001
MB = 1 << 20


def measure(size: int = SIZE) -> Iterator[Figure]:
    if not shutil.which("nc"):
        raise SystemExit("this benchmark needs OpenBSD's nc")
    with throw_away_machines(2) as (head, host):
        _connect_directly(head, host)
        start_head(head)
        if (error := join(host, head, cpus=1)) is not None:
            raise SystemExit(error)
        head.run("rota run --cwd / --stdout /dev/null true", USER)  # This waits for the host.

        # The jobs move and link files, so these must be on the file system of their scratch folder.
        with tempfile.TemporaryDirectory(dir=Path(host.runtime_folder()).parent) as folder:
            shutil.chown(folder, int(head.run(f"id -u {USER}")))
            original, copy = Path(folder, "original"), Path(folder, "copy")
            head.run(f"head -c {size} /dev/urandom > {original} && sync {original}", USER)
            directions = {
                "stage-in": (head, host, f"--stage-in original mv original {copy}"),
                "stage-out": (host, head, f"--stage-out copy ln {original} copy"),
            }
            for name, (sender, receiver, job) in directions.items():
                rounds = [
                    (_cat_rate(sender, receiver, original, copy), _rate(head, job, original, copy))
                    for _ in range(ROUNDS)
                ]
                ratio = median(ours / theirs for theirs, ours in rounds)
                rates = (f"{ours:,.0f} against {theirs:,.0f} MB/s" for theirs, ours in rounds)
                yield Figure(f"{name} rate / cat", ratio, "; ".join(rates), at_least=0.5)


def _connect_directly(first: Machine, second: Machine) -> None:
    """Replaces the machines' links to the bridge with one veth pair between them."""
    for machine in (first, second):
        machine.run("ip link delete eth0")
    first.run(f"ip link add eth0 type veth peer name eth0 netns {second.holder.pid}")
    for machine in (first, second):
        machine.run(f"ip address add {machine.ip}/24 dev eth0 && ip link set eth0 up")


def _cat_rate(sender: Machine, receiver: Machine, original: Path, copy: Path) -> float:
    listener = receiver.popen(f"nc -l {receiver.ip} {PORT} > {copy}", USER)
    until(lambda: receiver.run(f"ss --no-header --listening --tcp sport = {PORT}"))

    def send() -> None:
        sender.run(f"cat {original} | nc -N {receiver.ip} {PORT}", USER)
        listener.communicate()

    return _checked_rate(timed(send), original, copy)


def _rate(head: Machine, job: str, original: Path, copy: Path) -> float:
    line = f"cd {original.parent} && rota run {job}"
    return _checked_rate(timed(lambda: head.run(line, USER)), original, copy)


def _checked_rate(seconds: float, original: Path, copy: Path) -> float:
    """Returns megabytes a second, and removes the copy."""
    filecmp.clear_cache()
    if copy.samefile(original) or not filecmp.cmp(original, copy, shallow=False):
        raise SystemExit("the file did not arrive as an exact copy")
    copy.unlink()
    return original.stat().st_size / MB / seconds
