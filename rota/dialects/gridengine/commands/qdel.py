"""qdel."""

from __future__ import annotations

from rota.client.cluster import Cluster
from rota.dialects.gridengine import arguments
from rota.dialects.gridengine.arguments import NONE, ONE, Named
from rota.dialects.gridengine.errors import Complaint
from rota.dialects.gridengine.messages import complain, print_help, usage
from rota.protocol.cluster_folder import this_user

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


def main(words: list[str]) -> int:
    options, others = arguments.read("qdel", words, {"f": NONE, "t": ONE, "u": ONE})
    if "help" in options:
        return print_help("qdel")
    if not others and "u" not in options:
        print("ERROR! no option argument")
        raise Complaint(usage("qdel"))

    gateway = Cluster().gateway
    named = arguments.find(gateway, others or ["*"], options.get("t"), users=options.get("u"))
    lines, targets, status = [], [], 0
    for each in named:
        if not each.jobs:
            lines.append(arguments.missing(each, options.get("u")))
            status = 1
        for job in each.jobs:
            if each.tasks and not each.covers(job):
                lines.append(f'job "{job["id"]}" task "{each.tasks[0]}" does not exist')
                status = 1
            else:
                targets += each.targets(job)
                lines += _told(each, job, this_user())

    problems = gateway.tell("cancel", select={"ids": targets})["problems"] if targets else []
    print("\n".join(lines))
    for problem in problems:
        complain(f"qdel: warning: {problem}")
    return status


def _told(named: Named, job: dict[str, Any], user: str) -> Iterator[str]:
    key, chosen = job["id"], set(named.task_ids(job))
    running = [task for task in job["running"] if not chosen or task["task"] in chosen]
    for task in running:
        what = f"job {key}" if task["task"] is None else f"job-array task {key}.{task['task']}"
        is_again = task["is_ending"]
        yield (
            f"job {key} is already in deletion"
            if is_again
            else f"{user} has registered the {what} for deletion"
        )

    queued = sorted(chosen - {task["task"] for task in running})
    if len(queued) == 1:
        yield f"{user} has deleted job-array task {key}.{queued[0]}"
    elif queued:
        some = (
            f"{queued[0]},{queued[1]}"
            if len(queued) == 2
            else f"{queued[0]}-{queued[-1]}:{queued[1] - queued[0]}"
        )
        yield f"{user} has deleted job-array tasks {some} of job {key}"
    elif not chosen and job["queued"]:
        yield f"{user} has deleted job {key}"
