"""Describes what a job asks for, in Slurm's words. Each function gives None for nothing."""

import math

from rota.dialects.headers.site_resources import FEATURES
from rota.dialects.slurm import host_lists
from rota.dialects.slurm.options.dependencies import TYPES
from rota.dialects.slurm.output import units
from rota.dialects.slurm.output.job_rows import JobRow

_DEPENDENCY_TYPES = {ours: theirs for theirs, ours in TYPES.items()}
_DEPENDENCY_TYPES["after_each_end"] = _DEPENDENCY_TYPES["after_each"]


def dependencies(row: JobRow) -> str | None:
    if row.outcome != "PENDING" or row.state == "pending":
        return None
    entries = []
    for each in row.job.get("awaited", ()):
        job, (first, last) = each["target"]["job"], each["target"].get("tasks", (None, None))
        tasks = "" if first is None else f"_{first}" if first == last else f"_[{first}-{last}]"
        entries.append(f"{_DEPENDENCY_TYPES[each['kind']]}:{job}{tasks}")
    if row.job.get("one_at_a_time") and row.reason == "dependency":
        entries.append("singleton")
    return ",".join(f"{entry}(unfulfilled)" for entry in entries) or None


def is_feature(resource: str, value: str) -> bool:
    """A site has either one list of features, or a flag for each."""
    return resource == FEATURES or value == "true"


def features(row: JobRow) -> str | None:
    wants = (pair for pair in row.request.get("wants", ()) if is_feature(*pair))
    return "&".join(value if name == FEATURES else name for name, value in wants) or None


def gres(row: JobRow) -> str | None:
    each = row.resources
    kind = f":{each['gpu_type'].replace(',', '|')}" if "gpu_type" in each else ""
    return f"gres:gpu{kind}:{each['gpus']:g}" if each["gpus"] else None


def gpus_of(row: JobRow, option: str) -> str | None:
    return f"gres:gpu:{value}" if (value := row.option(option)) else None


def hosts(row: JobRow, key: str = "hosts") -> str | None:
    return host_lists.fold(row.request.get(key, ())) or None


def cpus_on_a_node(row: JobRow) -> int:
    is_spread = row.request.get("ranks", {}).get("is_spread")
    return row.ranks[1] if is_spread else math.ceil(float(row.resources["cpus"]))


def memory(row: JobRow, unit: str | None = None) -> str:
    """Gives the memory for each node, or for each CPU if the job asks for it that way."""
    return units.size(row.resources["memory"] or row.request.get("slot_memory", 0), unit)


def scratch(row: JobRow) -> str:
    return str(dict(row.request.get("wants", ())).get("scratch_free", "0"))


def sharing(row: JobRow) -> str:
    return "NO" if row.request.get("whole_hosts") else "OK"


def tres(row: JobRow, unit: str | None = None) -> str:
    """Gives what the job holds, or what it asks for if it has not started."""
    return units.tres(row.cpus, row.memory, row.nodes, row.gpus, unit)


def may_requeue(row: JobRow) -> int:
    return int(row.is_batch and row.option("no-requeue") is None)
