"""Imports partitions as queues, with their limits, priority tiers and preemption."""

import re

from rota.dialects.importing.settings_draft import Tree
from rota.dialects.slurm.importer.nodes import Nodes
from rota.dialects.slurm.importer.partition_access import access_keys
from rota.dialects.slurm.importer.records import Record, Setting
from rota.dialects.slurm.importer.settings_builder import Draft
from rota.dialects.slurm.options import values
from rota.model.errors import Invalid
from rota.model.units import format_duration

_KIND = "partition"
_HARMLESS = {
    "oversubscribe": "no", "shared": "no", "hidden": "no", "lln": "no", "exclusiveuser": "no",
    "minnodes": "0|1", "gracetime": "0", "overtimelimit": "0", "priorityjobfactor": "1",
    "maxmempercpu": "0", "defmempergpu": "0", "defcpupergpu": "0", "qos": "n/a",
}  # fmt: skip


def import_partitions(draft: Draft, nodes: Nodes) -> None:
    partitions, queues = draft.conf.records["partitionname"], draft.section("queues")
    for partition in partitions:
        if partition.name in queues:
            raise Invalid(f'{partition.place}: the partition "{partition.name}" is defined already')
        if not re.fullmatch(r"\w[\w.+-]{0,127}", partition.name):
            problem = "a queue's name can have only letters, digits and _ . + -"
            raise Setting("PartitionName", partition.name, partition.place).error(problem)
        queue = nodes.placement(partition.take("Nodes")) | _limits(draft, partition)
        queues[partition.name] = queue | access_keys(draft, partition)

    if defaults := [each.name for each in partitions if each.take("Default").flag()]:
        queues[defaults[-1]] = {"default": True, **queues[defaults[-1]]}  # The last one counts.
    elif len(partitions) > 1:
        how = "rota does not refuse a job that names none, but chooses among its user's queues"
        draft.differences.append(f"no partition is the default ({how})")

    tiers = {each.name: _tier(each) for each in partitions}
    if len(set(tiers.values())) > 1:
        for name, tier in tiers.items():
            queues[name]["priority"] = tier
    _import_preemption(draft, nodes, tiers)


def report_rest(draft: Draft) -> None:
    for partition in draft.conf.records["partitionname"]:
        for setting in partition.rest(_HARMLESS):
            draft.omit(setting, "", _KIND, partition.name)


def _tier(partition: Record) -> int:
    setting = partition.take("PriorityTier", "Priority")
    return setting.number() if setting.text else 1


def _limits(draft: Draft, partition: Record) -> Tree:
    limits: Tree = {"slots": partition.take("MaxCPUsPerNode").number() or None}
    for ours, theirs in (("default_time", "DefaultTime"), ("max_time", "MaxTime")):
        setting = partition.take(theirs)
        if not setting.is_unset and (seconds := setting.read(values.time_limit)):
            limits[ours] = format_duration(seconds, exact=True)

    per_cpu, per_node = _memory(draft, partition, "DefMemPerCPU", "DefMemPerNode")
    limits["default_slot_memory"] = None if per_node else per_cpu
    limits["default_memory"] = per_node
    _, limits["max_memory"] = _memory(draft, partition, "MaxMemPerCPU", "MaxMemPerNode")
    if most := limits["max_memory"]:
        how = "without --nodes, a job's memory for each CPU is added up over all its nodes"
        draft.differs(Setting("MaxMemPerNode", most), how, _KIND, partition.name)
    return limits


def _memory(draft: Draft, partition: Record, *keys: str) -> tuple[str | None, str | None]:
    """Returns the sizes for each CPU and each node. A partition's own replace the cluster's."""
    pairs = [[record.take(key) for key in keys] for record in (partition, draft.cluster)]
    for pair in pairs:
        if any(each.text not in ("", "0") for each in pair):
            per_cpu, per_node = map(_size, pair)
            if per_cpu and keys[0] == "MaxMemPerCPU":
                draft.omit(pair[0], "", _KIND, partition.name)
            return per_cpu, per_node
    return None, None


def _size(setting: Setting) -> str | None:
    if setting.is_unset or not (megabytes := setting.read(values.megabytes)):
        return None
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"


def _import_preemption(draft: Draft, nodes: Nodes, tiers: dict[str, int]) -> None:
    partitions, queues = draft.conf.records["partitionname"], draft.section("queues")
    kind, mode = draft.cluster.take("PreemptType"), draft.cluster.take("PreemptMode")
    if "gang" in mode.lower_words() and "suspend" not in mode.lower_words():
        draft.omit(Setting(mode.key, "GANG"), "jobs do not take turns on a CPU")
    modes = {each.name: each.take("PreemptMode") for each in partitions}
    if not kind.text.lower().endswith("partition_prio"):
        if not kind.is_unset and not kind.text.lower().endswith("none"):
            draft.omit(kind, "rota preempts only by queue, so no job is preempted")
        return

    hosts = {each.name: set(nodes.named(each.take("Nodes"))) for each in partitions}
    for victim, own_mode in modes.items():
        above = [
            name for name in tiers if tiers[name] > tiers[victim] and hosts[name] & hosts[victim]
        ]
        if above and (action := _action(draft, victim, own_mode if own_mode.text else mode)):
            draft.differs(kind, "a job preempts others to get CPUs, but not memory or GPUs")
            for queue in (queues[name] for name in above):
                queue.setdefault("subordinates", []).append({"queue": victim, "action": action})
                queue.setdefault("users", ["*"])  # By default, such a queue is for operators.


def _action(draft: Draft, victim: str, mode: Setting) -> str | None:
    words = set(mode.lower_words()) - {"gang", "off"}
    if "suspend" in words:
        return "suspend"
    if "requeue" in words and draft.cluster.take("JobRequeue").text != "0":
        draft.differs(mode, "a job with --no-requeue runs again too", _KIND, victim)
        return "requeue"
    if words:
        why = "rota does not cancel a job to make room, so these jobs are not preempted"
        draft.omit(mode, why, _KIND, victim)
    return None
