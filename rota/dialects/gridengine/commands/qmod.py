"""`qmod` suspends, resumes or reschedules jobs, changes the state of queues, and clears errors."""

from rota.client.cluster import Cluster
from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.arguments import user_at_host
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.job_lists import find_jobs
from rota.dialects.gridengine.output import queue_instances
from rota.dialects.gridengine.usage_and_warnings import print_help, usage

# Each option has rota's action, the state that the action changes, whether it turns that state on,
# and Grid Engine's word for the result.
_ON_QUEUES = {
    "d": ("disable", "disabled", True, "disabled"),
    "e": ("enable", "disabled", False, "enabled"),
    "sq": ("suspend", "suspended", True, "suspended"),
    "usq": ("resume", "suspended", False, "unsuspended"),
    "cq": ("clear", "error", False, "no error"),
}
_ON_JOBS = ("sj", "usj", "cj", "rj", "rq")  # -rq reschedules the jobs that run in some queues.
_ON_EITHER = ("s", "us", "c", "r")


def main(words: list[str]) -> int:
    if "-help" in words:
        return print_help("qmod")
    option, steps = None, []
    for word in (each for each in words if each != "-f"):
        if word.startswith("-"):
            if (option := word[1:]) not in (*_ON_QUEUES, *_ON_JOBS, *_ON_EITHER):
                raise CommandError(f'{usage("qmod")}\nERROR! invalid option argument "{word}"')
        elif option is not None:
            steps += [(option, name) for name in word.split(",") if name]
    if not steps:
        raise CommandError(usage("qmod"))

    cluster, status = Cluster(), 0
    for option, name in steps:
        if option in _ON_EITHER:
            option += "q" if not name[0].isdigit() and queue_instances.find(cluster, name) else "j"
        if option in _ON_QUEUES:
            status |= _change_queues(cluster, option, name)
        else:
            status |= _change_jobs(cluster, option, name, is_forced="-f" in words)
    return status


def _change_queues(cluster: Cluster, option: str, pattern: str) -> int:
    action, state, turns_on, result = _ON_QUEUES[option]
    if not (instances := queue_instances.find(cluster, pattern)):
        print(f'invalid queue "{pattern}"')
        return 1
    cluster.operate(action, pattern)
    for each in instances:
        if any(cause["code"] == state for cause in each["states"]) == turns_on:
            print(f'Queue instance "{each["name"]}" is already in the specified state: {result}')
        else:
            print(f'{user_at_host()} changed state of "{each["name"]}" ({result})')
    return 0


def _change_jobs(cluster: Cluster, option: str, word: str, is_forced: bool) -> int:
    instances, status = None, 0
    if option == "rq":
        instances = {each["name"] for each in queue_instances.find(cluster, word)}
        (entry,) = find_jobs(cluster.gateway, ["*"], users="*")
    else:
        (entry,) = find_jobs(cluster.gateway, [word])
    jobs = list(filter(entry.has_tasks_of, entry.jobs))
    if not (jobs if instances is None else instances):
        print(f'invalid queue or job "{word}"')
        return 1
    for job in jobs:
        if option == "cj":
            status |= _clear_error(cluster, job, entry.selectors(job))
            continue
        named = set(entry.task_ids(job))
        running = [task for task in job["running"] if not named or task["task"] in named]
        if instances is not None:
            running = [task for task in running if task["places"][0][0] in instances]
        elif not running:
            what = f"job-array task {job['id']}.1"
            print(f"Modify operation can not be applied on {what} in pending/hold state")
        for task in running:
            print(_change_task(cluster, option, job, task, is_forced))
    return status


def _clear_error(cluster: Cluster, job: Fields, ids: list[str]) -> int:
    if not cluster.gateway.change("release", select={"ids": ids, "states": ["error"]})["changed"]:
        print(f"Job {job['id']} is not in error state")
        return 1
    print(f"{user_at_host()} cleared error state of job {job['id']}")
    return 0


def _change_task(cluster: Cluster, option: str, job: Fields, task: Fields, is_forced: bool) -> str:
    """Suspends, resumes or reschedules a running task, and returns the line to print."""
    task_id = str(job["id"]) if task["task"] is None else f"{job['id']}.{task['task']}"
    what = f"job {task_id}" if task["task"] is None else f"job-array task {task_id}"
    if option in ("sj", "usj"):
        action, result = ("suspend", "suspended") if option == "sj" else ("resume", "unsuspended")
        if cluster.gateway.change(action, select={"ids": [task_id]})["changed"]:
            return f"{cluster.gateway.user} - {result} {what}"
        return f"{cluster.gateway.user} - {what} is already {result}"

    queue, _, host = task["places"][0][0].partition("@")
    if not (is_forced or job["rerunnable"]):
        return f"The {what} is running in queue {queue} where jobs are not rerunable."
    cluster.gateway.change("requeue", select={"ids": [task_id]})
    return f"{'Forced' if is_forced else 'Pushed'} rescheduling of {what} on host {host}"
