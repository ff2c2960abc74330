"""Runs the `rota` command. To start quickly, it imports only the subcommand that was asked for."""

from __future__ import annotations

import atexit
import gc
import os
import sys

from rota.cli.console import discard_output, note
from rota.model.errors import Invalid, Refused, RotaError, did_you_mean, require_linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.cli.arguments import Parser

# For each command: its module in `rota.cli.commands`, and its line in the help.
COMMANDS = {
    "submit": ("jobs.submit", "Queue a script or command as a job, and print the job's id"),
    "run": ("jobs.run", "Submit a job, show its output, and exit with its status"),
    "shell": ("jobs.shell", "Open an interactive shell on a host of the cluster, as a job"),
    "wait": ("jobs.wait", "Wait for jobs to end, and exit with 0 if all have succeeded"),
    "jobs": ("jobs.list_and_show", "List unfinished jobs"),
    "show": ("jobs.list_and_show", "Show the details of a job or task"),
    "why": ("jobs.list_and_show", "Say why a job waits and when it should start, or how it ended"),
    "logs": ("jobs.logs_and_outputs", "Print a job's output"),
    "results": ("jobs.results", "Print a table of a job's tasks, with their values and results"),
    "fetch": ("jobs.fetch", "Bring back the files that a job from this machine wrote on a cluster"),
    "cancel": ("jobs.control", "End jobs or tasks, with all their processes"),
    "hold": ("jobs.control", "Keep jobs or tasks from starting until they are released"),
    "release": ("jobs.control", "Let held tasks start, and retry those in the error state"),
    "requeue": ("jobs.control", "Run jobs or tasks again, ending them first if they are running"),
    "suspend": ("jobs.control", "Pause running tasks, which keep their resources"),
    "resume": ("jobs.control", "Let suspended tasks continue"),
    "alter": ("jobs.control", "Change the options of tasks that have not started"),
    "signal": ("jobs.control", "Send a signal to the processes of running tasks"),
    "step": ("jobs.step", "Run a command as several ranks on the hosts of a running job"),
    "exec": ("jobs.exec", "Inside a parallel job, run a command on another of its hosts"),
    "deliver": ("jobs.logs_and_outputs", "Fetch a job's staged outputs that did not arrive"),
    "hosts": ("cluster.hosts_and_queues", "List the hosts, and what is in use on each"),
    "queues": ("cluster.hosts_and_queues", "List the queues, or change their state"),
    "drain": ("cluster.hosts_and_queues", "Let a host finish its tasks, and give it no new ones"),
    "resources": ("cluster.hosts_and_queues", "List the site's resources and their use"),
    "quotas": ("cluster.hosts_and_queues", "Show how much of each quota is in use"),
    "reserve": ("cluster.reservations", "Reserve resources in advance, and print the id"),
    "reservations": ("cluster.reservations", "List advance reservations and those of waiting jobs"),
    "cycles": ("cluster.status", "Show the latest scheduling cycles, with their counts and times"),
    "usage": ("accounting", "Sum up the resources that jobs have used"),
    "shares": ("accounting", "Show the fair-share tree, with target and actual shares"),
    "efficiency": ("accounting", "Find jobs that use much less, or more, than they requested"),
    "top": ("monitoring", "Watch jobs, hosts, queues and shares in the terminal"),
    "web": ("monitoring", "Print a link that logs you in to the cluster's web page"),
    "report": ("monitoring", "Write charts of a period's usage and waits to one HTML file"),
    "events": ("monitoring", "Print changes of state as JSON lines"),
    "charge": ("accounting", "Count work done outside a task's processes towards its usage"),
    "simulate": ("simulate", "Replay a log, or the cluster's history, under other policies"),
    "gridengine": ("gridengine", "Install Grid Engine's commands, or import a cell's settings"),
    "slurm": ("slurm", "Install Slurm's commands, or import a site's slurm.conf"),
    "token": ("cluster.token", "Print, list or revoke your tokens for other machines and tools"),
    "login": ("cluster.login", "Make commands use a cluster on another machine"),
    "logout": ("cluster.login", "Forget the cluster and the token of `rota login`"),
    "ray-env": ("cluster.ray_env", "Print the variables that plain Ray needs to use this cluster"),
    "standalone": ("standalone", "Run one job on this host, with no cluster"),
    "capabilities": ("standalone", "List the hardware and software that this host offers to jobs"),
    "start": ("cluster.start_stop", "Start a cluster on this machine, or join one"),
    "stop": ("cluster.start_stop", "Stop the cluster, and leave running jobs running"),
    "status": ("cluster.status", "Say whether the cluster accepts jobs, and list its processes"),
    "doctor": ("cluster.status", "Check this machine and the cluster, and say what to fix"),
    "backup": ("cluster.backup", "Copy the cluster's jobs, accounting and settings to a file"),
    "restore": ("cluster.backup", "Restore a backup into a stopped or new cluster"),
    "completion": ("completion", "Print the tab completion script for bash or zsh"),
    "config": ("cluster.config", "Check, apply or show the cluster's settings in rota.yaml"),
}
_NEED_THE_CLUSTERS_MACHINE = ("start", "stop", "backup", "restore", "ray-env", "step", "exec")
_NEED_LINUX = (*_NEED_THE_CLUSTERS_MACHINE, "standalone", "capabilities")


def main(words: list[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Garbage collection at exit would be an eighth of a short command.
    try:
        status = _dispatch(sys.argv[1:] if words is None else words)
        sys.stdout.flush()
    except RotaError as error:
        note(str(error))
        return 2 if isinstance(error, Invalid) else 1
    except BrokenPipeError:
        discard_output()
        return 0
    except OSError as error:
        discard_output()
        note(f"{error.filename or 'input or output'}: {error.strerror}")
        return 1
    except KeyboardInterrupt as interrupt:
        note(*getattr(interrupt, "__notes__", ()))
        return 130
    return status


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:2], "--help"]
    if not words or words[0] in ("-h", "--help"):
        print(_overview(), file=sys.stdout if words else sys.stderr)
        return 0 if words else 2
    if words[0] == "--version":
        from rota import __version__

        print(f"rota {__version__}")
        return 0

    name, *rest = words
    if name not in COMMANDS:
        raise Invalid(f'there is no command "{name}"{did_you_mean(name, COMMANDS)}')
    if name in _NEED_LINUX:
        require_linux()
    if name in _NEED_THE_CLUSTERS_MACHINE and not {"-h", "--help"}.intersection(rest):
        _refuse_if_remote(name)
    from rota.cli import arguments

    return run_command(name, arguments.Parser(name, COMMANDS[name][1], rest))


def _refuse_if_remote(name: str) -> None:
    """It would act on another cluster than the rest do, unless ROTA_HOME overrides a login."""
    from rota.protocol.saved_login import remote_address

    is_overridden = os.environ.get("ROTA_HOME") and not os.environ.get("ROTA_ADDRESS")
    if not is_overridden and (address := remote_address()) is not None:
        raise Refused(
            f"`rota {name}` works only on a machine of the cluster, and you are using {address}; "
            "to use this machine's cluster, run `rota logout` and unset ROTA_ADDRESS"
        )


def run_command(name: str, parser: Parser) -> int:
    module = __import__(f"rota.cli.commands.{COMMANDS[name][0]}", fromlist=[name])
    return getattr(module, name.replace("-", "_"))(parser) or 0


def _overview() -> str:
    commands = "\n".join(f"  {name:<14}{summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: rota COMMAND [OPTION...]\n\nA batch scheduler made of Ray actors.\n\n"
        f"commands:\n{commands}\n\n"
        "`rota COMMAND --help` lists the options of a command.\n\n"
        "example:\n  rota run --cpus 2 --time 10m make -j2"
    )
