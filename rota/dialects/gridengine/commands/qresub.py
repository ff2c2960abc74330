"""qresub."""

from __future__ import annotations

import json

from rota.client.cluster import Cluster
from rota.dialects.gridengine import arguments
from rota.dialects.gridengine.arguments import ONE
from rota.dialects.gridengine.commands.qsub import confirmation
from rota.dialects.gridengine.errors import Complaint
from rota.dialects.gridengine.messages import print_help, usage


def main(words: list[str]) -> int:
    options, others = arguments.read("qresub", words, {"h": ONE}, once=("h",))
    if "help" in options:
        return print_help("qresub")
    if not others:
        raise Complaint(f"{usage('qresub')}\nERROR! no option argument")

    gateway, status = Cluster().gateway, 0
    found = arguments.find(gateway, others, detailed=True)
    arguments.refuse_tasks(found)
    for named in found:
        if not named.jobs:
            print(f'job "{named.word}" does not exist')
            status = 4
        for job in named.jobs:
            is_held = any(state == "held" for state, *_ in job["queued"])
            hold = options["h"] != "n" if "h" in options else is_held
            answer = gateway.tell("copy", id=str(job["id"]), hold=hold)
            print(
                confirmation(answer["id"], job["name"], json.loads(job["origin"] or "{}").get("t"))
            )
    return status
