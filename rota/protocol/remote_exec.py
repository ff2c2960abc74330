"""Runs a command on another host of a parallel job, for `rota exec`, `qrsh -inherit` and MPI."""

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress

from rota.model.errors import Invalid, RotaError, did_you_mean
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.connection import GatewayClient
from rota.protocol.remote_process import RemoteProcess

_FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def exec_channel(attempt: int | str) -> str:
    return f"exec-{attempt}"


def run(host: str, words: list[str], *, with_input: bool = True) -> int:
    """Runs a command on the host as if it ran here, and returns the status that a shell would."""
    if "ROTA_JOB_ID" not in os.environ:
        raise Invalid("this runs only inside a job; `rota run --host HOST` starts one")
    here = os.environ["ROTA_HOST"]
    host = _match_host(host, os.environ.get("ROTA_HOSTS", here).split(","))
    if host == here:
        return _exec_here(words, with_input)

    remote = _connect(host)
    if (status := _start(remote, words, os.environ)) is None:
        send = remote.call_in_background
        for number in _FORWARDED_SIGNALS:
            signal.signal(number, lambda number, _: send("signal", number=number))
        try:
            status = remote.relay_streams(0 if with_input else None)
        except BrokenPipeError:
            remote.call("signal", number=signal.SIGPIPE)
            status = -signal.SIGPIPE
    return status if status >= 0 else 128 - status


def run_job_command(host: str, variables: Mapping[str, str]) -> int:
    """Runs the job's own command on the host. It gets no input, and no signals are forwarded."""
    remote = _connect(host)
    status = _start(remote, None, variables)
    return remote.relay_streams(None) if status is None else status


def as_rsh() -> None:
    """`mpirun` runs this in place of ssh, with a host and then a shell line as its arguments."""
    words = sys.argv[1:]
    while words and words[0].startswith("-"):
        del words[0]
    try:
        if len(words) < 2:
            raise Invalid("expected a host and a command")
        sys.exit(run(words[0], ["/bin/sh", "-c", " ".join(words[1:])]))
    except RotaError as error:
        sys.exit(f"rota: {error}")


def _match_host(name: str, hosts: list[str]) -> str:
    """Finds a host of the job by name. Some launchers add a domain to a name, and some drop it."""
    if name in hosts:
        return name
    alike = [host for host in hosts if host.partition(".")[0] == name.partition(".")[0]]
    if len(alike) == 1:
        return alike[0]
    hint = did_you_mean(name, hosts) or f"; it has {', '.join(hosts)}"
    raise Invalid(f'job {os.environ["ROTA_JOB_ID"]} has no host "{name}"{hint}')


def _connect(host: str) -> RemoteProcess:
    """Calls are retried without a limit, because rota ends the job if that host fails."""
    gateway, channel = GatewayClient(ClusterFolder.find()), exec_channel(os.environ["ROTA_ATTEMPT"])
    return RemoteProcess(gateway, host, channel, may_answer=lambda: True)


def _start(remote: RemoteProcess, words: list[str] | None, env: Mapping[str, str]) -> int | None:
    """Starts the command. Returns an exit status only if it could not be started."""
    given, cwd = dict(env), "."
    if given.get("OMP_NUM_THREADS") == given.get("ROTA_CPUS"):
        given.pop("OMP_NUM_THREADS", None)  # rota set it to the number of CPUs on this host.
    with suppress(FileNotFoundError):
        cwd = os.getcwd()
    answer, _ = remote.call("start", words=words, cwd=cwd, variables=given)
    if answer.get("note"):
        print(f"rota: {answer['note']}", file=sys.stderr, flush=True)
    return answer.get("status")


def _exec_here(words: list[str], with_input: bool) -> int:
    if not with_input:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        print(f"rota: cannot run {words[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
