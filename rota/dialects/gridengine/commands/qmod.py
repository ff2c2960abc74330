"""qmod: the states of jobs and queues."""

from __future__ import annotations

from rota.client.cluster import Cluster
from rota.dialects.gridengine import arguments
from rota.dialects.gridengine.errors import Complaint
from rota.dialects.gridengine.messages import print_help, usage
from rota.dialects.gridengine.output.queue_instances import instances
from rota.protocol.cluster_folder import this_user

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Fields = dict[str, Any]

# By option: rota's action, the state that it is about, whether it sets that, and the word for it.
_ON_QUEUES = {
    "d": ("disable", "disabled", True, "disabled"),
    "e": ("enable", "disabled", False, "enabled"),
    "sq": ("suspend", "suspended", True, "suspended"),
    "usq": ("resume", "suspended", False, "unsuspended"),
    "cq": ("clear", "error", False, "no error"),
}
_ON_JOBS = ("sj", "usj", "cj", "rj")
_ON_EITHER = ("s", "us", "c", "r")


def main(words: list[str]) -> int:
    if "-help" in words:
        return print_help("qmod")
    is_forced, status, option = "-f" in words, 0, None
    steps = []
    for word in (each for each in words if each != "-f"):
        if word.startswith("-") and (option := word[1:]) not in (
            *_ON_QUEUES,
            *_ON_JOBS,
            *_ON_EITHER,
            "rq",
        ):
            raise Complaint(f'{usage("qmod")}\nERROR! invalid option argument "{word}"')
        if not word.startswith("-") and option is not None:
            steps += [(option, name) for name in word.split(",") if name]
    if not steps:
        raise Complaint(usage("qmod"))

    cluster = Cluster()
    for option, name in steps:
        if option in _ON_EITHER:
            option += "q" if not name[0].isdigit() and instances(cluster, name) else "j"
        if option in _ON_QUEUES:
            status |= _change_queues(cluster, option, name)
        else:
            status |= _change_jobs(cluster, option, name, is_forced)
    return status


def _change_queues(cluster: Cluster, option: str, pattern: str) -> int:
    action, state, is_on, word = _ON_QUEUES[option]
    if not (found := instances(cluster, pattern)):
        print(f'invalid queue "{pattern}"')
        return 1
    cluster.operate(action, pattern)
    for each in found:
        if any(cause["code"] == state for cause in each["states"]) == is_on:
            print(f'Queue instance "{each["name"]}" is already in the specified state: {word}')
        else:
            print(f'{arguments.caller()} changed state of "{each["name"]}" ({word})')
    return 0


def _change_jobs(cluster: Cluster, option: str, word: str, is_forced: bool) -> int:
    gateway, status = cluster.gateway, 0
    places = {each["name"] for each in instances(cluster, word)} if option == "rq" else None
    named = (
        arguments.find(gateway, ["*"], users="*")[0]
        if option == "rq"
        else arguments.find(gateway, [word])[0]
    )
    jobs = list(filter(named.covers, named.jobs))
    if not (jobs if places is None else places):
        print(f'invalid queue or job "{word}"')
        return 1
    for job in jobs:
        chosen = set(named.task_ids(job))
        running = [task for task in job["running"] if not chosen or task["task"] in chosen]
        running = [task for task in running if places is None or task["places"][0][0] in places]
        if option == "cj":
            status |= _clear(cluster, job, named.targets(job))
        elif not running and places is None:
            print(
                f"Modify operation can not be applied on job-array task {job['id']}.1 "
                "in pending/hold state"
            )
        for task in running if option != "cj" else ():
            print(_change_task(cluster, option, job, task, is_forced))
    return status


def _clear(cluster: Cluster, job: Fields, targets: list[str]) -> int:
    if not cluster.gateway.tell("release", select={"ids": targets, "states": ["error"]})["changed"]:
        print(f"Job {job['id']} is not in error state")
        return 1
    print(f"{arguments.caller()} cleared error state of job {job['id']}")
    return 0


def _change_task(cluster: Cluster, option: str, job: Fields, task: Fields, is_forced: bool) -> str:
    key = str(job["id"]) if task["task"] is None else f"{job['id']}.{task['task']}"
    what = f"job {key}" if task["task"] is None else f"job-array task {key}"
    if option in ("sj", "usj"):
        action, done = ("suspend", "suspended") if option == "sj" else ("resume", "unsuspended")
        has_changed = cluster.gateway.tell(action, select={"ids": [key]})["changed"]
        return f"{this_user()} - " + (
            f"{done} {what}" if has_changed else f"{what} is already {done}"
        )

    queue, _, host = task["places"][0][0].partition("@")
    if not (is_forced or job["rerunnable"]):
        return f"The {what} is running in queue {queue} where jobs are not rerunable."
    cluster.gateway.tell("requeue", select={"ids": [key]})
    return f"{'Forced' if is_forced else 'Pushed'} rescheduling of {what} on host {host}"
