"""qhold and qrls. rota has one kind of hold, whoever sets it."""

from __future__ import annotations

from rota.client.cluster import Cluster
from rota.dialects.gridengine import arguments
from rota.dialects.gridengine.arguments import ONE, Named
from rota.dialects.gridengine.errors import Complaint
from rota.dialects.gridengine.messages import complain, print_help, usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.protocol.connection import Gateway

_NOT_IN_ERROR = ["pending", "held", "waiting", "running", "suspended"]  # qmod -cj clears that


def main(command: str, words: list[str]) -> int:
    options, others = arguments.read(command, words, {"h": ONE, "t": ONE, "u": ONE})
    if "help" in options:
        return print_help(command)
    if not others and "u" not in options:
        raise Complaint(f"{usage(command)}\nERROR! no option argument")

    gateway = Cluster().gateway
    users = options.get("u")
    named = arguments.find(gateway, others or ["*"], options.get("t"), users=users)
    return 0 if change(gateway, named, command == "qhold", options.get("h", "u"), users) else 3


def change(
    gateway: Gateway, named: list[Named], to_hold: bool, kinds: str, users: str | None = None
) -> bool:
    """Says whether all that was named exists."""
    if not set(kinds.lower()) <= set("uosn,"):
        raise Complaint(f'ERROR! unknown hold type "{kinds}"')
    if set(kinds.lower()) & set("os"):
        complain("warning: rota has one kind of hold, which the job's owner can release")

    lines, targets, all_exist = [], [], True
    for each in named:
        jobs = list(filter(each.covers, each.jobs))
        if not jobs:
            lines.append(arguments.missing(each, users))
            all_exist = False
        for job in jobs:
            targets += each.targets(job)
            tasks = [f"job-array task {job['id']}.{task}" for task in each.task_ids(job)]
            lines += (f"modified hold of {what}" for what in tasks or [f"job {job['id']}"])
    if targets:
        gateway.tell(
            "hold" if to_hold else "release", select={"ids": targets, "states": _NOT_IN_ERROR}
        )
    print("\n".join(lines))
    return all_exist
