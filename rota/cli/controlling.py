"""The commands that act on jobs: `rota cancel` and its kin, `alter`, `charge` and `deliver`."""

from __future__ import annotations

import os

from rota.cli.console import note, print_json
from rota.cli.parsing import Parser, job_options, selectors
from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.options import number, whole_number
from rota.model.errors import Refused
from rota.model.units import plural

TYPE_CHECKING = False
if TYPE_CHECKING:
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
    return _control(parser, "release", "released", "rota release 12", "rota release --state error")


def requeue(parser: Parser) -> int:
    only = {"action": "append_const", "dest": "states", "const": "failed", "default": []}
    parser.add_argument("--failed", help="only the tasks that failed", **only)  # type: ignore[arg-type]
    return _control(parser, "requeue", "requeued", "rota requeue 12", "rota requeue 13 --failed")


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
    parser.offer_job_options(altering=True)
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
    answer["problems" if arguments.jobs else "notes"] += answer["unaffected"]
    return _tell(answer, "altered", arguments.json, count_tasks=False)


def _control(parser: Parser, action: str, done: str, *examples: str) -> int:
    parser.offer_selectors(by_task=True)
    parser.offer_json()
    arguments = parser.read(*examples, usage=_USAGE)
    answer = Cluster().gateway.tell(action, select=selectors(arguments, required=True))
    if arguments.jobs:  # it is no mistake if a selector catches jobs with nothing to do
        answer["problems"] += answer["unaffected"]
    return _tell(answer, done, arguments.json, count_tasks=True)


def _tell(answer: dict[str, Any], done: str, as_json: bool, *, count_tasks: bool) -> int:
    changed, problems = answer["changed"], answer["problems"]
    if as_json:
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
    elif not problems and not answer["notes"]:
        note("no unfinished job matches; --state can select ended ones")
    for text in [*answer["notes"][:_MOST_NAMED], *problems]:
        note(text)
    return 1 if problems else 0


def deliver(parser: Parser) -> None:
    parser.add_argument("job", metavar="JOB", help="12, 12.3 or 12.3-9")
    job = Cluster().job(parser.read("rota deliver 12", usage="JOB").job)
    if not (tasks := job.deliver()):
        raise Refused(f"job {job.id} has no outputs that wait to be delivered")
    note(f"delivered the outputs of {', '.join(tasks)}")
