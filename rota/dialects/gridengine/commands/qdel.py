"""`qdel` cancels jobs, or some of their tasks."""

from collections.abc import Iterator

from rota.client.cluster import Cluster
from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.arguments import NO_VALUE, ONE_VALUE, read_options
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.job_lists import JobListEntry, find_jobs
from rota.dialects.gridengine.usage_and_warnings import print_warnings, usage


def main(words: list[str]) -> int:
    options, others = read_options("qdel", words, {"f": NO_VALUE, "t": ONE_VALUE, "u": ONE_VALUE})
    if not others and "u" not in options:
        print("ERROR! no option argument")
        raise CommandError(usage("qdel"))

    gateway, users = Cluster().gateway, options.get("u")
    lines, ids, status = [], [], 0
    for entry in find_jobs(gateway, others or ["*"], options.get("t"), users=users):
        if not entry.jobs:
            lines.append(entry.not_found_message(users))
            status = 1
        for job in entry.jobs:
            if entry.tasks and not entry.has_tasks_of(job):
                lines.append(f'job "{job["id"]}" task "{entry.tasks[0]}" does not exist')
                status = 1
            else:
                ids += entry.selectors(job)
                lines += _confirmations(entry, job, gateway.user)

    problems = gateway.change("cancel", select={"ids": ids})["problems"] if ids else []
    print("\n".join(lines))
    print_warnings("qdel", problems)
    return status


def _confirmations(entry: JobListEntry, job: Fields, user: str) -> Iterator[str]:
    job_id, named = job["id"], set(entry.task_ids(job))
    running = [task for task in job["running"] if not named or task["task"] in named]
    for task in running:
        if task["is_ending"]:
            yield f"job {job_id} is already in deletion"
        elif task["task"] is None:
            yield f"{user} has registered the job {job_id} for deletion"
        else:
            yield f"{user} has registered the job-array task {job_id}.{task['task']} for deletion"

    match sorted(named - {task["task"] for task in running}):
        case [only]:
            yield f"{user} has deleted job-array task {job_id}.{only}"
        case [first, last]:
            yield f"{user} has deleted job-array tasks {first},{last} of job {job_id}"
        case [first, second, *_, last]:
            tasks = f"{first}-{last}:{second - first}"
            yield f"{user} has deleted job-array tasks {tasks} of job {job_id}"
        case [] if not named and job["queued"]:
            yield f"{user} has deleted job {job_id}"
