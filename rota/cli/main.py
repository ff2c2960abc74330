"""The entry point. It imports only the command that was asked for, since start-up time counts."""

from __future__ import annotations

import atexit
import gc
import sys

from rota.cli.console import discard_output, note
from rota.model.errors import Invalid, RotaError, require_linux, suggestion

# By name: the module that has a function of that name, and what the command does.
COMMANDS = {
    "submit": ("submitting", "Queue a script or command, and print the job's id"),
    "run": ("submitting", "Submit, show the output, and exit with the job's status"),
    "shell": ("interacting", "Get a shell on a host of the cluster, as a job"),
    "wait": ("watching", "Wait for jobs to end; exit 0 if all succeeded"),
    "jobs": ("watching", "List unfinished jobs"),
    "show": ("watching", "Describe a job or task"),
    "why": ("watching", "Say why a job waits and when it should start, or how it ended"),
    "logs": ("watching", "Print a job's output"),
    "cancel": ("controlling", "End jobs or tasks, with all their processes"),
    "hold": ("controlling", "Keep tasks from starting"),
    "release": ("controlling", "Let held tasks, and those in error, start"),
    "requeue": ("controlling", "Run tasks again, ending them first if they run"),
    "suspend": ("controlling", "Stop every process of running tasks; they keep what they hold"),
    "resume": ("controlling", "Let suspended tasks go on"),
    "alter": ("controlling", "Change the options of tasks that have not started"),
    "exec": ("interacting", "Inside a parallel job, run a command on another of its hosts"),
    "deliver": ("controlling", "Try again to bring back outputs that did not arrive"),
    "hosts": ("reporting", "List the hosts, and what is in use on each"),
    "queues": ("arranging", "List the queues, or disable, enable, suspend, resume or clear them"),
    "drain": ("arranging", "Let a host finish its tasks, and give it no more"),
    "resources": ("arranging", "List the site's resources, and what is in use of them"),
    "quotas": ("arranging", "List what is in use of each quota"),
    "reserve": ("arranging", "Set room aside for a later time, and print the reservation's id"),
    "reservations": ("arranging", "List advance reservations, and the room that waiting jobs hold"),
    "cycles": ("arranging", "Show the latest scheduling cycles, with their counts and times"),
    "usage": ("reporting", "Sum up what has been used"),
    "shares": ("reporting", "Show the share tree: what each was promised, and has had"),
    "efficiency": ("reporting", "Show who wastes or oversteps what they hold"),
    "top": ("seeing", "Watch jobs, hosts, queues and shares in the terminal"),
    "web": ("seeing", "Print a link that logs in to the web page"),
    "report": ("seeing", "Write a period's charts as one HTML file"),
    "events": ("seeing", "Print changes of state as JSON lines"),
    "charge": ("controlling", "Count usage outside a task's processes towards it"),
    "simulate": ("simulating", "Replay a log, or the cluster's history, under other policies"),
    "gridengine": ("moving", "Set up qsub and its kin, or import a Grid Engine site's settings"),
    "token": ("tokens", "Print or revoke your token for Ray's job tools"),
    "standalone": ("alone", "Run one job on this host, with no cluster"),
    "capabilities": ("alone", "Say what this host can do"),
    "start": ("starting", "Start a cluster on this machine, or join one"),
    "stop": ("starting", "Stop the cluster; running jobs go on"),
    "status": ("operating", "Say whether the cluster takes jobs"),
    "doctor": ("operating", "Check the set-up, and say what to mend"),
    "backup": ("keeping", "Copy the jobs, accounting and settings to a file, even while it runs"),
    "restore": ("keeping", "Make a stopped or new cluster from a backup"),
    "completion": ("completing", "Print the completion script for bash or zsh"),
    "config": ("operating", "Check, apply or show the site's policy"),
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
    from rota.cli.parsing import Parser

    module_name, summary = COMMANDS[name]
    module = __import__(f"rota.cli.{module_name}", fromlist=[name])
    status: int | None = getattr(module, name)(Parser(name, summary, rest))
    return status or 0


def _overview() -> str:
    commands = "\n".join(f"  {name:<14}{summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: rota COMMAND [OPTION...]\n\nA batch scheduler made of Ray actors.\n\n"
        f"commands:\n{commands}\n\n"
        "`rota COMMAND --help` tells more.\n\nexample:\n  rota run --cpus 2 --time 10m make -j2"
    )
