"""The entry point. It imports only the command that was asked for, since start-up time counts."""

from __future__ import annotations

import atexit
import gc
import sys

from rota.cli.console import discard_output, note
from rota.model.errors import Invalid, RotaError, require_linux, suggestion

# By name: the module that has a function of that name, and what the command does.
COMMANDS = {
    "submit": ("submit", "Queue a script or command, and print the job's id"),
    "run": ("submit", "Submit, show the output, and exit with the job's status"),
    "shell": ("shell", "Get a shell on a host of the cluster, as a job"),
    "wait": ("jobs", "Wait for jobs to end; exit 0 if all succeeded"),
    "jobs": ("jobs", "List unfinished jobs"),
    "show": ("jobs", "Describe a job or task"),
    "why": ("jobs", "Say why a job waits and when it should start, or how it ended"),
    "logs": ("jobs", "Print a job's output"),
    "cancel": ("control", "End jobs or tasks, with all their processes"),
    "hold": ("control", "Keep tasks from starting"),
    "release": ("control", "Let held tasks, and those in error, start"),
    "requeue": ("control", "Run tasks again, ending them first if they run"),
    "suspend": ("control", "Stop every process of running tasks; they keep what they hold"),
    "resume": ("control", "Let suspended tasks go on"),
    "alter": ("control", "Change the options of tasks that have not started"),
    "exec": ("shell", "Inside a parallel job, run a command on another of its hosts"),
    "deliver": ("control", "Try again to bring back outputs that did not arrive"),
    "hosts": ("accounting", "List the hosts, and what is in use on each"),
    "queues": ("queues", "List the queues, or disable, enable, suspend, resume or clear them"),
    "drain": ("queues", "Let a host finish its tasks, and give it no more"),
    "resources": ("queues", "List the site's resources, and what is in use of them"),
    "quotas": ("queues", "List what is in use of each quota"),
    "reserve": ("queues", "Set room aside for a later time, and print the reservation's id"),
    "reservations": ("queues", "List advance reservations, and the room that waiting jobs hold"),
    "cycles": ("queues", "Show the latest scheduling cycles, with their counts and times"),
    "usage": ("accounting", "Sum up what has been used"),
    "shares": ("accounting", "Show the share tree: what each was promised, and has had"),
    "efficiency": ("accounting", "Show who wastes or oversteps what they hold"),
    "top": ("monitoring", "Watch jobs, hosts, queues and shares in the terminal"),
    "web": ("monitoring", "Print a link that logs in to the web page"),
    "report": ("monitoring", "Write a period's charts as one HTML file"),
    "events": ("monitoring", "Print changes of state as JSON lines"),
    "charge": ("control", "Count usage outside a task's processes towards it"),
    "simulate": ("simulate", "Replay a log, or the cluster's history, under other policies"),
    "gridengine": (
        "gridengine",
        "Set up qsub and its kin, or import a Grid Engine site's settings",
    ),
    "token": ("token", "Print or revoke your token for Ray's job tools"),
    "standalone": ("standalone", "Run one job on this host, with no cluster"),
    "capabilities": ("standalone", "Say what this host can do"),
    "start": ("start_stop", "Start a cluster on this machine, or join one"),
    "stop": ("start_stop", "Stop the cluster; running jobs go on"),
    "status": ("status", "Say whether the cluster takes jobs"),
    "doctor": ("status", "Check the set-up, and say what to mend"),
    "backup": ("backup", "Copy the jobs, accounting and settings to a file, even while it runs"),
    "restore": ("backup", "Make a stopped or new cluster from a backup"),
    "completion": ("completion", "Print the completion script for bash or zsh"),
    "config": ("status", "Check, apply or show the site's policy"),
}


def main(words: list[str] | None = None) -> int:
    atexit.register(gc.freeze)  # the collections at exit would be an eighth of a short command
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
        for text in getattr(interrupt, "__notes__", ()):
            note(text)
        return 130
    return status


def _dispatch(words: list[str]) -> int:
    require_linux()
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
        raise Invalid(f'there is no command "{name}"{suggestion(name, COMMANDS)}')
    from rota.cli.arguments import Parser

    module_name, summary = COMMANDS[name]
    module = __import__(f"rota.cli.commands.{module_name}", fromlist=[name])
    status: int | None = getattr(module, name)(Parser(name, summary, rest))
    return status or 0


def _overview() -> str:
    commands = "\n".join(f"  {name:<14}{summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: rota COMMAND [OPTION...]\n\nA batch scheduler made of Ray actors.\n\n"
        f"commands:\n{commands}\n\n"
        "`rota COMMAND --help` tells more.\n\nexample:\n  rota run --cpus 2 --time 10m make -j2"
    )
