"""`qresub` submits copies of jobs that are waiting or running."""

from rota.client.cluster import Cluster
from rota.dialects.gridengine.arguments import ONE_VALUE, read_options
from rota.dialects.gridengine.commands.qsub import confirmation
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.job_lists import find_jobs, refuse_tasks
from rota.dialects.gridengine.stored_request import qsub_options
from rota.dialects.gridengine.usage_and_warnings import usage


def main(words: list[str]) -> int:
    options, others = read_options("qresub", words, {"h": ONE_VALUE}, once=("h",))
    if not others:
        raise CommandError(f"{usage('qresub')}\nERROR! no option argument")

    gateway, status = Cluster().gateway, 0
    entries = find_jobs(gateway, others, detailed=True)
    refuse_tasks(entries)
    for entry in entries:
        if not entry.jobs:
            print(f'job "{entry.word}" does not exist')
            status = 4
        for job in entry.jobs:
            is_held = any(state == "held" for state, *_ in job["queued"])
            hold = options["h"] != "n" if "h" in options else is_held
            reply = gateway.change("copy", id=str(job["id"]), hold=hold)
            tasks = qsub_options(job).get("t")
            print(confirmation(reply["id"], job["name"], tasks))
    return status
