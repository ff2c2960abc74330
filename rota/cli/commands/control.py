"""The commands that act on jobs: `rota cancel` and its kin, `alter`, `charge` and `deliver`."""

from __future__ import annotations

import os

from rota.cli.arguments import Parser, job_options, selectors
from rota.cli.console import note, print_json
from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.model.errors import Refused
from rota.model.units import plural
from rota.protocol.options.table import ALTER_OPTIONS
from rota.protocol.options.value_types import number, whole_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from typing import Any

_USAGE = "[OPTION...] [JOB...]"
_MOST_NAMED = 8


def cancel(parser: Parser) -> int:
    return _control(
        parser, "cancel", "cancelled", "rota cancel 12 13.5-9", "rota cancel --mine --state pending"
    )


def hold(parser: Parser) -> int:
    return _control(parser, "hold", "held", "rota hold 12")


def release(parser: Parser) -> int:
    return _control(parser, "release", "released", "rota release 12", "rota release --state held")


def requeue(parser: Parser) -> int:
    from rota.client import requeue as requeueing

    only = {"action": "append_const", "dest": "states", "const": "failed", "default": []}
    parser.add_argument("--failed", help="only the tasks that failed", **only)  # type: ignore[arg-type]
    parser.switch("--new-script", help="run the script as it is now, if it has been edited")
    parser.switch("--old-script", help="run the copy that was submitted all the same")
    arguments = _read(parser, "rota requeue 12", "rota requeue 13 --failed --new-script")
    if arguments.new_script and arguments.old_script:
        parser.error("give either --new-script or --old-script")
    script = "new" if arguments.new_script else "old" if arguments.old_script else None
    answer = requeueing.requeue(Cluster().gateway, selectors(arguments, required=True), script)
    return _tell(answer, "requeued", arguments, count_tasks=True)


def suspend(parser: Parser) -> int:
    return _control(parser, "suspend", "suspended", "rota suspend 12")


def resume(parser: Parser) -> int:
    return _control(parser, "resume", "resumed", "rota resume 12")


def charge(parser: Parser) -> None:
    parser.add_argument(
        "job", nargs="?", metavar="JOB", help="12 or 12.3 (the task that runs this)"
    )
    parser.value("--pid", whole_number(1), "PID", "a process of yours on the task's host")
    parser.value("--utilization", number, "X", "how busy the virtual CPUs are from now on, 0 to 1")
    parser.value("--vcpus", whole_number(1, 10**6), "N", "how many virtual CPUs there are (1)")
    arguments = parser.read(
        "rota charge --pid $(cat qemu.pid)",
        "rota charge 12 --utilization 0.8 --vcpus 4",
        usage="[JOB] (--pid PID | --utilization X [--vcpus N])",
    )
    if (arguments.pid is None) == (arguments.utilization is None) or (
        arguments.pid and arguments.vcpus
    ):
        parser.error("give either --pid, or --utilization with --vcpus")
    if (arguments.utilization or 0) > 1:
        parser.error(f"--utilization goes from 0 to 1, and is not {arguments.utilization:g}")
    own = ".".join(filter(None, map(os.environ.get, ("ROTA_JOB_ID", "ROTA_TASK_ID"))))
    if not (arguments.job or own):
        parser.error("outside a job, say which job to charge")

    job = Job(Cluster(), arguments.job or own)
    if arguments.pid is not None:
        job.charge_process(arguments.pid)
    else:
        job.charge_utilization(arguments.utilization, arguments.vcpus or 1)


def alter(parser: Parser) -> int:
    parser.offer_selectors(name_flag="--named")
    parser.offer_job_options(ALTER_OPTIONS)
    parser.switch("--first", help="put it ahead of its owner's other jobs")
    parser.offer_json()
    parser.description = (
        f"{parser.description}\nWith a job's id, --name renames it. With none, --name selects."
    )
    arguments = parser.read(
        "rota alter 12 --time 4h --priority 5", "rota alter --name 'train*' --cpus 2", usage=_USAGE
    )
    options = job_options(arguments)
    if "name" in options and not arguments.jobs and not arguments.names:
        arguments.names = [options.pop("name")]
    answer = Cluster().gateway.tell(
        "alter", select=selectors(arguments, required=True), options=options, first=arguments.first
    )
    if not arguments.jobs:
        answer["notes"], answer["unaffected"] = answer["notes"] + answer["unaffected"], []
    return _tell(answer, "altered", arguments, count_tasks=False)


def _read(parser: Parser, *examples: str) -> Namespace:
    parser.offer_selectors(by_task=True)
    parser.offer_json()
    return parser.read(*examples, usage=_USAGE)


def _control(parser: Parser, action: str, done: str, *examples: str) -> int:
    arguments = _read(parser, *examples)
    answer = Cluster().gateway.tell(action, select=selectors(arguments, required=True))
    return _tell(answer, done, arguments, count_tasks=True)


def _tell(answer: dict[str, Any], done: str, arguments: Namespace, *, count_tasks: bool) -> int:
    """A selector may catch jobs with nothing to do, as long as it changes some job."""
    changed, notes = answer["changed"], answer["notes"]
    problems = answer["problems"] + answer["left_out"]
    if arguments.jobs:
        problems += answer["unaffected"]
    elif not changed:
        notes += answer["unaffected"]
    if arguments.json:
        print_json({"changed": changed, "problems": problems})
    elif changed:
        named = (
            f"job {', '.join(changed)}"
            if len(changed) <= _MOST_NAMED
            else plural(len(changed), "job")
        )
        tasks = sum(changed.values())
        note(
            f"{done} {named}"
            + (f" ({plural(tasks, 'task')})" if count_tasks and tasks > len(changed) else "")
        )
    if not changed:
        note(f"nothing was {done}" + _why_nothing(arguments, done) * (not problems and not notes))
    for text in [*notes[:_MOST_NAMED], *problems]:
        note(text)
    if len(notes) > _MOST_NAMED:
        note(f"and {len(notes) - _MOST_NAMED:,} more like that")
    return 1 if problems or not changed else 0


def _why_nothing(arguments: Namespace, done: str) -> str:
    if arguments.states:
        return f": no such job has a task that is {' or '.join(arguments.states)}"
    takes_ended = done in ("requeued", "altered")
    return ": no unfinished job matches" + "; --state can select ended ones" * takes_ended


def deliver(parser: Parser) -> None:
    parser.add_argument("job", metavar="JOB", help="12, 12.3 or 12.3-9")
    job = Cluster().job(parser.read("rota deliver 12", usage="JOB").job)
    if not (tasks := job.deliver()):
        raise Refused(f"job {job.id} has no outputs that wait to be delivered")
    note(f"delivered the outputs of {', '.join(tasks)}")
