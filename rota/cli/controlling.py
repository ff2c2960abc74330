"""`rota cancel`, `hold`, `release`, `requeue` and `alter`."""

from __future__ import annotations

from rota.cli.console import note, print_json
from rota.cli.parsing import Parser, job_options, selectors
from rota.client.cluster import Cluster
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
    return _control(
        parser, "requeue", "requeued", "rota requeue 12", "rota requeue 13 --state failed"
    )


def alter(parser: Parser) -> int:
    parser.offer_selectors(name_flag="--named")
    parser.offer_job_options(altering=True)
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
        "alter", select=selectors(arguments, required=True), options=options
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
