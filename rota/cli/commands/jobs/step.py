"""Implements `rota step`, which runs a command as several ranks on the hosts of a running job."""

import argparse
import os

from rota.cli.arguments import Parser
from rota.cli.console import note
from rota.client.cluster import Cluster
from rota.client.jobs import local_terminal
from rota.client.steps.booking import BookedStep, own_task
from rota.client.steps.driver import RankExit, StepDriver
from rota.client.steps.rank_plans import StepCommand
from rota.protocol.options import value_types as read

_COUNTS = {
    "ranks": "how many times to run the command (default: the job's ranks, or one on each host)",
    "ranks_per_host": "run at most N ranks on each host",
    "rank_cpus": "CPUs that each rank holds (default: the job's --rank-cpus)",
    "rank_gpus": "GPUs that each rank has to itself",
    "gpus": "GPUs that the step has to itself on each host (default: it sees all of the job's)",
    "hosts": "use N of the job's hosts (default: all)",
}


def step(parser: Parser) -> int:
    parser.value("--job", read.text, "JOB", "a running job or task of yours (default: this one)")
    parser.value("--name", read.name, "NAME", "the step's name (default: the command's name)")
    for name, help in _COUNTS.items():
        parser.value(f"--{name.replace('_', '-')}", read.whole_number(1), "N", help)
    parser.value("--host", read.names, "HOST", "use these hosts", action="extend", default=[])
    parser.switch("--overlap", help="start at once, and share CPUs and GPUs with other steps")
    parser.switch("--label", help="start each line of output with its rank")
    parser.switch("--keep-going", help="let the other ranks go on when one fails")
    parser.switch("--mpi", help="start the ranks with mpirun, as for a compiled MPI program")
    parser.switch("--pty", help="give rank 0 a terminal that is connected to yours")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    examples = "rota step python train.py", "rota step --job 12 --ranks 1 --overlap --pty bash"
    arguments = parser.read(*examples, usage="[OPTION...] [--] COMMAND...")
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not words:
        parser.error("there is no command to run")
    if (task := arguments.job or own_task()) is None:
        parser.error("outside a job, say which running job with --job")

    local_terminal.open_closed_streams()
    request = {name: count for name in _COUNTS if (count := getattr(arguments, name))}
    request["host_count"] = request.pop("hosts", None)
    request |= {"hosts": arguments.host, "overlap": arguments.overlap}
    request["name"] = arguments.name or os.path.basename(words[0]) or "step"
    command = StepCommand(words, request)
    command.has_labels, command.ends_on_failure = arguments.label, not arguments.keep_going
    command.terminal_size = local_terminal.size() if arguments.pty else None
    command.choose_launcher(asks_for_mpi=arguments.mpi)
    if arguments.mpi and not command.uses_mpirun:
        parser.error("--mpi needs mpirun on PATH, and cannot go with --pty")
    booked = BookedStep.book(Cluster().gateway, task, request, note)

    def report(end: RankExit) -> None:
        how = f"exited with status {end.status}" if end.status > 0 else f"got signal {-end.status}"
        if booked.size > 1 or end.problem:
            note(f"rank {end.rank.number} on {end.rank.host}: {end.problem or f'it {how}'}")

    return StepDriver(booked, command, report).run()
