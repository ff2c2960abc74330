"""`scontrol show` prints records of `Key=Value` pairs, and expands and folds lists of hosts."""

import os

from rota.client.cluster import Cluster
from rota.dialects.slurm import host_lists
from rota.dialects.slurm.command_line import CommandLine
from rota.dialects.slurm.errors import CommandError
from rota.dialects.slurm.output import cluster_records, job_records
from rota.dialects.slurm.output.format_strings import natural_key
from rota.model.terminal_text import printable

_HOST_LISTS = ("hostnames", "hostlist", "hostlistsorted")
# Each has the function that builds the records, and what is printed if there are none.
_RECORDS = {
    "jobs": (job_records.jobs, "No jobs in the system"),
    "steps": (job_records.steps, "No steps in the system"),
    "nodes": (cluster_records.nodes, "No nodes in the system"),
    "partitions": (cluster_records.partitions, "No partitions in the system"),
    "reservations": (cluster_records.reservations, "No reservations in the system"),
    "licenses": (cluster_records.licences, "No licenses configured in Slurm."),
}
_ALIASES = {
    "jobid": "jobs", "nodename": "nodes", "partitionname": "partitions",
    "reservationname": "reservations",
}  # fmt: skip


def show(arguments: list[str], given: CommandLine) -> int:
    if not arguments:
        raise CommandError("too few arguments for keyword:show", is_verbatim=True)
    word, _, value = arguments[0].partition("=")
    names = [*filter(None, [value]), *arguments[1:]]
    known = (*_RECORDS, *_HOST_LISTS, "configuration")
    found = (each for each in known if word and each.startswith(word.lower()))
    if (entity := _ALIASES.get(word.lower()) or next(found, None)) is None:
        raise CommandError(f"invalid entity:{word} for keyword:show", is_verbatim=True)
    if len(names) > 1:
        raise CommandError("too many arguments for keyword:show", is_verbatim=True)
    name = names[0] if names else None
    if entity in _HOST_LISTS:
        return _show_hosts(entity, name)

    gateway = Cluster().gateway
    if entity == "configuration":
        print("\n".join(cluster_records.configuration(gateway, name)))
        return 0
    build, nothing = _RECORDS[entity]
    records = build(gateway, name, "details" in given)
    for record in records:
        lines = map(printable, filter(None, record))
        print(" ".join(lines) if "oneliner" in given else "\n   ".join(lines) + "\n")
    if not records and "quiet" not in given:
        print(nothing)
    return 0


def _show_hosts(entity: str, text: str | None) -> int:
    if text is None and entity == "hostnames":
        text = os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST")
    if text is None:
        raise CommandError("host list is empty")
    if text.startswith("/") and entity != "hostnames":
        with open(text, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(1 << 22)
    hosts = host_lists.expand(text)
    if entity == "hostlistsorted":
        hosts.sort(key=natural_key)
    for line in hosts if entity == "hostnames" else [host_lists.fold(hosts)]:
        print(line)
    return 0
