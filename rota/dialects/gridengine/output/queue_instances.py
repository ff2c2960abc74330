"""Queue instances as Grid Engine shows them, and the filters that several commands have on them."""

from __future__ import annotations

from fnmatch import fnmatchcase

from rota.dialects.gridengine.errors import Complaint, Rejection
from rota.dialects.gridengine.messages import complain
from rota.dialects.gridengine.options.parser import Reader
from rota.dialects.gridengine.options.resource_requests import Demands
from rota.model.wildcards import matches, names, names_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rota.client.cluster import Cluster

    Fields = dict[str, Any]

_LETTERS = {
    "alarmed": "a", "overloaded": "A", "calendar_suspended": "C", "calendar_closed": "D",
    "disabled": "d", "drained": "d", "cleaning": "d", "suspended": "s", "unknown": "u",
    "subordinate": "S", "error": "E", "failing": "E",
}  # fmt: skip


def instances(cluster: Cluster, patterns: str = "*") -> list[Fields]:
    """In order of sequence, each with its `name`, `letters` and `host_fields`."""
    groups = cluster.gateway.ask("site_info")["host_groups"] if "@@" in patterns else {}
    hosts = {host["name"]: host for host in cluster.hosts()}
    wanted = [entry.partition("@")[::2] for entry in patterns.split(",")]
    found = []
    for queue in cluster.queues():
        for each in queue["instances"]:
            if any(
                matches(name or "*", each["queue"])
                and names_host([host or "*"], each["host"], groups)
                for name, host in wanted
            ):
                codes = {cause["code"] for cause in each["states"]}
                letters = "".join(
                    dict.fromkeys(_LETTERS[code] for code in _LETTERS if code in codes)
                )
                name = f"{each['queue']}@{each['host']}"
                found.append(
                    each | {"name": name, "letters": letters, "host_fields": hosts[each["host"]]}
                )
    return sorted(found, key=lambda each: (each["sequence"], each["name"]))


def selected(cluster: Cluster, options: dict[str, str]) -> list[Fields]:
    """By -q, -qs, -pe, -U and -l."""
    found = instances(cluster, options.get("q") or "*")
    if "qs" in options:
        found = [each for each in found if set(each["letters"]) & set(options["qs"])]
    if "pe" in options:
        found = [
            each
            for each in found
            if any(names(options["pe"].split(","), pe) for pe in each["environments"])
        ]
    if options.keys() & {"l", "U"}:
        reader = Reader()
        reader.words(["-l", options["l"]] if "l" in options else [])
        for note in reader.notes:
            complain(f"warning: {note}")
        try:
            wanted = Demands(reader.given, cluster.gateway.ask("site_info")).options
        except Rejection as error:
            raise Complaint(f"error: {error}") from None
        users = options["U"].split(",") if "U" in options else []
        suitable = set(cluster.gateway.ask("suitable", options=wanted, users=users))
        found = [each for each in found if each["name"] in suitable]
    return found


def kind(instance: Fields) -> str:
    return "B" + "P" * bool(instance["environments"])


def load(host: Fields) -> float | None:
    return host["load"] and float(host["load"]["load_averages"][1])


def memory(amount: float, digits: int = 1) -> str:
    power = min(max(int(amount).bit_length() - 1, 0) // 10, 4)
    return f"{amount / 1024**power:.{digits}f}{' KMGT'[power].strip()}"


def resource_values(
    host: Fields, instance: Fields | None, amounts: list[Fields], wanted: str
) -> list[tuple[str, str, str]]:
    """Each with its name and two letters: its level, and `l`oad, `f`ixed or `c`onsumable."""
    found = {
        "arch": ("hl", host["arch"]),
        "num_proc": ("hl", str(host["cpus"])),
        "mem_total": ("hl", memory(host["memory"], 3)),
    }
    if (report := host["load"]) is not None:
        for span, value in zip(("short", "avg", "long"), report["load_averages"], strict=True):
            found[f"load_{span}"] = "hl", f"{value:f}"
            found[f"np_load_{span}"] = "hl", f"{value / max(host['cpus'], 1):f}"
        found |= {
            "mem_free": ("hl", memory(report["memory_available"], 3)),
            "cpu": ("hl", f"{report['cpu_percent']:f}"),
        }
    if host["gpus"]:
        found["gpu"] = "hc", f"{host['gpus'] - host['gpus_used']:g}"
    queue = instance and instance["queue"]
    if instance is not None:
        found |= {"qname": ("qf", instance["queue"]), "hostname": ("qf", host["name"])}
        found["slots"] = "qc", str(instance["slots"] - instance["slots_used"])

    levels = {
        ("report", ""): "gl",
        ("report", host["name"]): "hl",
        ("cluster", ""): "g",
        ("host", host["name"]): "h",
        ("queue", f"{queue}@{host['name']}"): "q",
    }
    for place, level in levels.items():
        for each in amounts:
            if (each["level"], each["place"]) == place:
                value = each["value"] if each["used"] is None else each["value"] - each["used"]
                letters = (level + ("f" if each["used"] is None else "c"))[:2]
                found[each["resource"]] = letters, _shown(value, each["type"])
    patterns = (wanted or "*").split(",")
    return [
        (name, *both)
        for name, both in found.items()
        if any(fnmatchcase(name, each) for each in patterns)
    ]


def _shown(value: float | str, resource_type: str) -> str:
    if isinstance(value, str):
        return value
    return memory(value, 3) if resource_type == "size" else f"{float(value):g}"
