"""Finds, filters and describes queue instances for `qstat`, `qhost`, `qselect` and `qmod`."""

import math
from functools import partial

from rota.client.cluster import Cluster
from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.errors import CommandError, JobRejected
from rota.dialects.gridengine.job_lists import matches_any
from rota.dialects.gridengine.options.parser import OptionParser
from rota.dialects.gridengine.options.resource_requests import ResourceRequests
from rota.dialects.gridengine.output.formats import rounded_size
from rota.dialects.gridengine.usage_and_warnings import print_error
from rota.model.wildcards import list_matches, list_matches_host, matches

FILTERS = ("q", "qs", "l", "pe", "U")  # the options that select queue instances
_STATE_LETTERS = {
    "alarmed": "a", "overloaded": "A", "calendar_suspended": "C", "calendar_closed": "D",
    "disabled": "d", "drained": "d", "cleaning": "d", "suspended": "s", "unknown": "u",
    "subordinate": "S", "error": "E", "failing": "E",
}  # fmt: skip


def find(cluster: Cluster, patterns: str) -> list[Fields]:
    """Returns the instances that match a list such as `all.q,gpu*@node01`, in order of sequence."""
    groups = cluster.gateway.query("site_info")["host_groups"] if "@@" in patterns else {}
    hosts = {host["name"]: host for host in cluster.hosts()}
    wanted = [entry.partition("@")[::2] for entry in patterns.split(",")]
    instances = [
        _described(each, hosts[each["host"]])
        for queue in cluster.queues()
        for each in queue["instances"]
        if any(
            matches(name or "*", each["queue"])
            and list_matches_host([host or "*"], each["host"], groups)
            for name, host in wanted
        )
    ]
    return sorted(instances, key=lambda each: (each["sequence"], each["name"]))


def _described(instance: Fields, host: Fields) -> Fields:
    codes = {cause["code"] for cause in instance["states"]}
    letters = [letter for code, letter in _STATE_LETTERS.items() if code in codes]
    return instance | {
        "name": f"{instance['queue']}@{instance['host']}",
        "qtype": "BP" if instance["environments"] else "B",  # batch, and parallel
        "letters": "".join(dict.fromkeys(letters)),
        "host_fields": host,
        # Grid Engine counts only whole slots.
        "slots_used": math.ceil(instance["slots_used"]),
        "slots_reserved": math.ceil(instance["slots_reserved"]),
    }


def select(cluster: Cluster, options: dict[str, str]) -> list[Fields]:
    """Returns the instances that pass all the `FILTERS` in `options`."""
    instances = find(cluster, options.get("q") or "*")
    if "qs" in options:
        instances = [each for each in instances if set(each["letters"]) & set(options["qs"])]
    if "pe" in options:
        is_wanted = partial(list_matches, options["pe"].split(","))
        instances = [each for each in instances if any(map(is_wanted, each["environments"]))]
    if "l" in options or "U" in options:
        parser = OptionParser()
        parser.parse_words(["-l", options["l"]] if "l" in options else [])
        for note in parser.notes:
            print_error(f"warning: {note}")
        try:
            requests = ResourceRequests(parser.given, cluster.gateway.query("site_info"))
        except JobRejected as error:
            raise CommandError(f"error: {error}") from None
        users = options["U"].split(",") if "U" in options else []
        suitable = set(cluster.gateway.query("suitable", options=requests.options, users=users))
        instances = [each for each in instances if each["name"] in suitable]
    return instances


def load_average(host: Fields) -> float | None:
    return host["load"] and float(host["load"]["load_averages"][1])


def totals_by_queue(instances: list[Fields]) -> list[Fields]:
    """Sums up the instances of each queue, for `qstat -g c`. The keys are the tags of its XML."""
    by_queue: dict[str, list[Fields]] = {}
    for each in instances:
        by_queue.setdefault(each["queue"], []).append(each)
    return [_totals(name, by_queue[name]) for name in sorted(by_queue)]


def _totals(queue: str, instances: list[Fields]) -> Fields:
    hosts = [each["host_fields"] for each in instances if each["host_fields"]["load"]]
    loads = [(load_average(host) or 0) / max(host["cpus"], 1) for host in hosts]
    usable = [each for each in instances if not each["letters"]]
    closed = sum(each["slots"] for each in instances if each["letters"])
    need_operator = sum(each["slots"] for each in instances if set(each["letters"]) & set("dsuE"))
    return {
        "name": queue,
        "load": sum(loads) / len(loads) if loads else None,
        "used": sum(each["slots_used"] for each in instances),
        "resv": sum(each["slots_reserved"] for each in instances),
        "available": sum(max(each["slots"] - each["slots_used"], 0) for each in usable),
        "total": sum(each["slots"] for each in instances),
        "temp_disabled": closed - need_operator,
        "manual_intervention": need_operator,
    }


def resource_values(
    host: Fields, instance: Fields | None, amounts: list[Fields], patterns: str
) -> list[tuple[str, str, str]]:
    """Returns the name, two letters and the value of each resource that `-F` asks for.

    The first letter is the level: `g`lobal, `h`ost or `q`ueue. The second says whether the value is
    a `l`oad report, `f`ixed or `c`onsumable. A narrower level overrides a wider one.
    """
    values = {
        "arch": ("hl", host["arch"]),
        "num_proc": ("hl", str(host["cpus"])),
        "mem_total": ("hl", rounded_size(host["memory"])),
    }
    if (report := host["load"]) is not None:
        for span, load in zip(("short", "avg", "long"), report["load_averages"], strict=True):
            values[f"load_{span}"] = "hl", f"{load:f}"
            values[f"np_load_{span}"] = "hl", f"{load / max(host['cpus'], 1):f}"
        values["mem_free"] = "hl", rounded_size(report["memory_available"])
        values["cpu"] = "hl", f"{report['cpu_percent']:f}"
    if host["gpus"]:
        values["gpu"] = "hc", f"{host['gpus'] - host['gpus_used']:g}"

    levels = {
        ("report", ""): "gl",
        ("report", host["name"]): "hl",
        ("cluster", ""): "g",
        ("host", host["name"]): "h",
    }
    if instance is not None:
        values |= {"qname": ("qf", instance["queue"]), "hostname": ("qf", host["name"])}
        values["slots"] = "qc", str(instance["slots"] - instance["slots_used"])
        levels["queue", instance["name"]] = "q"
    for place, level in levels.items():
        for each in amounts:
            if (each["level"], each["place"]) == place:
                left = each["value"] if each["used"] is None else each["value"] - each["used"]
                letters = (level + ("f" if each["used"] is None else "c"))[:2]
                values[each["resource"]] = letters, _value_text(left, each["type"])
    return [(name, *values[name]) for name in values if matches_any(name, patterns or "*")]


def _value_text(value: float | str, resource_type: str) -> str:
    if isinstance(value, str):
        return value
    return rounded_size(value) if resource_type == "size" else f"{float(value):g}"
