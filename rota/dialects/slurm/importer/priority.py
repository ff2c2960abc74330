"""Imports the priority weights, the decay of usage, and the weights by which usage is billed."""

import re

from rota.dialects.slurm.importer.nodes import Nodes
from rota.dialects.slurm.importer.records import Setting
from rota.dialects.slurm.importer.settings_builder import Draft
from rota.dialects.slurm.options import values
from rota.model.units import format_duration

# rota scales priorities from -1024 to 1024 to this weight, so a step of --nice is worth one point.
_NICE_WEIGHT = 2048
_DEFAULT_MAX_AGE = 7 * 86400
_BILLED = {"cpu": "slots", "gres/gpu": "gpus"}


def import_priority(draft: Draft, nodes: Nodes) -> None:
    _import_weights(draft, nodes)
    _import_billing(draft)
    half_life = draft.cluster.take("PriorityDecayHalfLife")
    if half_life.text and (seconds := half_life.read(values.time_limit)):
        draft.section("shares")["half_life"] = format_duration(seconds, exact=True)
    elif half_life.text:
        draft.omit(half_life, "usage always decays, with shares.half_life")


def _import_weights(draft: Draft, nodes: Nodes) -> None:
    cluster = draft.cluster
    settings = [cluster.take(f"PriorityWeight{name}") for name in ("Fairshare", "Age", "JobSize")]
    is_basic = cluster.take("PriorityType").text.lower().endswith("basic")
    fair_share, age, size = (0 if is_basic else each.number() for each in settings)
    max_age, favours_small = (
        cluster.take("PriorityMaxAge"),
        cluster.take("PriorityFavorSmall").flag(),
    )

    if not fair_share:
        draft.section("tickets")["share_tree"] = 0
    if not fair_share and draft.dump is not None:
        how = "as in Slurm, it does not affect the order; remove tickets.share_tree to change that"
        draft.differences.append(f"the share tree has no weight ({how})")
    if fair_share or age or size:
        weights = {"priority": _NICE_WEIGHT, "urgency": age + size, "tickets": fair_share}
        draft.section("order")["weights"] = weights
        how = "rota scales each factor by the jobs at hand, and has its own formula for fair share"
        draft.differences.append(f"the priority weights ({how})")

    # Age and size share one weight. These factors give each of them Slurm's points within it.
    if age:
        seconds = max_age.read(values.time_limit) if max_age.text else None
        draft.section("urgency")["waiting_time"] = _rounded(age / (seconds or _DEFAULT_MAX_AGE))
        if seconds:
            draft.differs(max_age, "a job's urgency goes on growing after that")
    if size:
        per_cpu = _rounded(size / (nodes.total_cpus() or 1))
        draft.section("urgency")["cpus"] = -per_cpu if favours_small else per_cpu


def _import_billing(draft: Draft) -> None:
    """Slurm bills by partition, and by default only for CPUs. rota has one set of weights."""
    partitions = draft.conf.records["partitionname"]
    settings = {each.name: each.take("TRESBillingWeights") for each in partitions}
    usage = draft.section("shares", "usage")
    if len({each.text.lower() for each in settings.values()}) > 1:
        for name, setting in settings.items():
            if setting.text:
                draft.omit(setting, "shares.usage is the same for all queues", "partition", name)
        return

    setting = settings[partitions[0].name]
    usage |= {"slots": 0 if setting.text else 1, "gpus": 0}
    for word in setting.words():
        name, _, weight = word.lower().partition("=")
        if name in _BILLED and re.fullmatch(r"[0-9]{1,9}\.?[0-9]*|\.[0-9]+", weight):
            usage[_BILLED[name]] = float(weight)
        else:
            draft.omit(Setting(setting.key, word))
    if not any(usage.values()):  # Then no job would have any usage.
        usage.clear()


def _rounded(number: float) -> float:
    return float(f"{number:.4g}")
