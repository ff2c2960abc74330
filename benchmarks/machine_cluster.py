"""A throw-away cluster on machines made of namespaces, whose network has no route out."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager

from tests.support.machines import Machine, Network

USER = "alice"


@contextmanager
def throw_away_machines(count: int) -> Iterator[list[Machine]]:
    """The machines are on one bridge. Each keeps its store or spool on the disk."""
    if reason := Network.obstacle():
        raise SystemExit(f"this benchmark {reason}")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as disk, closing(Network()) as network:
        machines = [network.add_machine() for _ in range(count)]
        for machine in machines:
            folder = f"{disk}/{machine.name}"
            machine.run(f"mkdir -m 755 {folder} && mount --bind {folder} /var/lib")
        yield machines


def start_head(head: Machine) -> None:
    """The head runs no tasks."""
    head.run("rota start --shared --head --submit-only")


def join(machine: Machine, head: Machine, cpus: int) -> str | None:
    """Returns the error, if the machine could not join."""
    machine.write("token", head.run("cat /var/lib/rota/ray-token"))
    line = f"rota start --shared --join {head.name} --token-file token --cpus {cpus}"
    errors = (process := machine.popen(line)).communicate()[1]
    return errors.strip() if process.returncode else None
