"""From inside a parallel job, starting a command on another of its hosts."""

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress

from rota.model.errors import Invalid, RotaError, suggestion
from rota.protocol.cluster_folder import Home
from rota.protocol.connection import Gateway
from rota.protocol.remote_process import Remote

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def channel_of(attempt: int | str) -> str:
    return f"exec-{attempt}"


def run(host: str, words: list[str], *, with_input: bool = True) -> int:
    """Run a command there as if it were here, and give the status that a shell would."""
    if "ROTA_JOB_ID" not in os.environ:
        raise Invalid("this runs only inside a job; `rota run --host HOST` starts one")
    here = os.environ["ROTA_HOST"]
    host = _resolved(host, os.environ.get("ROTA_HOSTS", here).split(","))
    if host == here:
        return _become(words, with_input)

    remote = _remote(host)
    if (status := _start(remote, words, os.environ)) is None:
        for number in _PASSED_ON:
            signal.signal(number, lambda number, _: remote.tell("signal", number=number))
        try:
            status = remote.attend(0 if with_input else None)
        except BrokenPipeError:
            remote.call("signal", number=signal.SIGPIPE)
            status = -signal.SIGPIPE
    return status if status >= 0 else 128 - status


def run_quietly(host: str, variables: Mapping[str, str]) -> int:
    """Run the job's own command there, with no input and none of our signals."""
    remote = _remote(host)
    status = _start(remote, None, variables)
    return remote.attend(None) if status is None else status


def as_rsh() -> None:
    """The agent that `mpirun` calls in place of ssh: a host, and then a shell line."""
    words = sys.argv[1:]
    while words and words[0].startswith("-"):
        del words[0]
    try:
        if len(words) < 2:
            raise Invalid("expected a host and a command")
        sys.exit(run(words[0], ["/bin/sh", "-c", " ".join(words[1:])]))
    except RotaError as error:
        sys.exit(f"rota: {error}")


def _resolved(name: str, hosts: list[str]) -> str:
    """Some launchers add a domain to a name, and some drop it."""
    alike = [host for host in hosts if host.partition(".")[0] == name.partition(".")[0]]
    if name in hosts or len(alike) == 1:
        return name if name in hosts else alike[0]
    hint = suggestion(name, hosts) or f"; it has {', '.join(hosts)}"
    raise Invalid(f'job {os.environ["ROTA_JOB_ID"]} has no host "{name}"{hint}')


def _remote(host: str) -> Remote:
    """It waits for as long as it takes, since the job is ended if that host fails."""
    return Remote(Gateway(Home.find()), host, channel_of(os.environ["ROTA_ATTEMPT"]))


def _start(remote: Remote, words: list[str] | None, variables: Mapping[str, str]) -> int | None:
    """Gives a status if it could not be started."""
    given, cwd = dict(variables), "."
    if given.get("OMP_NUM_THREADS") == given.get("ROTA_CPUS"):
        given.pop("OMP_NUM_THREADS", None)  # rota set it, for this host
    with suppress(FileNotFoundError):
        cwd = os.getcwd()
    answer, _ = remote.call("start", words=words, cwd=cwd, variables=given)
    if answer.get("note"):
        print(f"rota: {answer['note']}", file=sys.stderr, flush=True)
    return answer.get("status")


def _become(words: list[str], with_input: bool) -> int:
    if not with_input:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        print(f"rota: cannot run {words[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
