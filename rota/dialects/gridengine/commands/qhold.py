"""`qhold` holds jobs, and `qrls` releases them. rota has one kind of hold, whoever sets it."""

from rota.client.cluster import Cluster
from rota.dialects.gridengine.arguments import ONE_VALUE, read_options
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.job_lists import JobListEntry, find_jobs
from rota.dialects.gridengine.usage_and_warnings import print_error, usage
from rota.protocol.connection import GatewayClient

_NOT_IN_ERROR = ["pending", "held", "waiting", "running", "suspended"]  # `qmod -cj` clears errors.


def main(words: list[str], command: str = "qhold") -> int:
    options, others = read_options(command, words, dict.fromkeys(("h", "t", "u"), ONE_VALUE))
    if not others and "u" not in options:
        raise CommandError(f"{usage(command)}\nERROR! no option argument")

    gateway, users = Cluster().gateway, options.get("u")
    entries = find_jobs(gateway, others or ["*"], options.get("t"), users=users)
    action = "hold" if command == "qhold" else "release"
    return 0 if change_holds(gateway, entries, action, options.get("h", "u"), users) else 3


def change_holds(
    gateway: GatewayClient,
    entries: list[JobListEntry],
    action: str,
    kinds: str,
    users: str | None = None,
) -> bool:
    """`action` is "hold" or "release". Returns whether all the named jobs exist."""
    if not set(kinds.lower()) <= set("uosn,"):
        raise CommandError(f'ERROR! unknown hold type "{kinds}"')
    if set(kinds.lower()) & set("os"):
        print_error("warning: rota has one kind of hold, which the job's owner can release")

    lines, ids, all_exist = [], [], True
    for entry in entries:
        jobs = list(filter(entry.has_tasks_of, entry.jobs))
        if not jobs:
            lines.append(entry.not_found_message(users))
            all_exist = False
        for job in jobs:
            ids += entry.selectors(job)
            tasks = [f"job-array task {job['id']}.{task}" for task in entry.task_ids(job)]
            lines += (f"modified hold of {what}" for what in tasks or [f"job {job['id']}"])
    if ids:
        gateway.change(action, select={"ids": ids, "states": _NOT_IN_ERROR})
    print("\n".join(lines))
    return all_exist
