"""Imports node features, generic resources and licences, under the names that sbatch asks for."""

import re
from collections import Counter
from typing import NamedTuple

from rota.dialects.headers.site_resources import FEATURES
from rota.dialects.slurm.importer.host_patterns import patterns_for
from rota.dialects.slurm.importer.nodes import Nodes, features_of
from rota.dialects.slurm.importer.records import Setting, amount
from rota.dialects.slurm.importer.settings_builder import Draft
from rota.dialects.slurm.options import values
from rota.dialects.slurm.options.resources import resource_name
from rota.model.errors import Invalid


class GenericResource(NamedTuple):
    name: str
    type: str | None
    is_consumed: bool


def import_resources(draft: Draft, nodes: Nodes) -> None:
    features = {name: ",".join(features_of(each)) for name, each in nodes.records.items()}
    if any(features.values()):
        draft.section("resources")[FEATURES] = {"type": "list", "hosts": _by_pattern(features)}
    _import_generic_resources(draft, nodes)
    _import_licences(draft)


def _import_generic_resources(draft: Draft, nodes: Nodes) -> None:
    counts: dict[GenericResource, Counter[str]] = {}
    for record, names in nodes.lines:
        for each, count in record.take("Gres").read(_parse_gres):
            written = Setting("Gres", ":".join(filter(None, (each.name, each.type))))
            if each.name in ("mps", "shard"):
                draft.omit(written, "rota shares a GPU with --gpus 0.5", "node", record.name)
            elif each.name != "gpu":
                counts.setdefault(each, Counter()).update(dict.fromkeys(names, count))
            elif each.type:
                draft.differs(written, "a job's GPU type must be a word of the card's own name")

    types = Counter(each.name for each in counts)
    for each, by_host in counts.items():
        hosts = _by_pattern({host: str(count) for host, count in by_host.items()})
        counted = {"consumable": True, "per": "host"} if each.is_consumed else {}
        written = Setting("Gres", ":".join(filter(None, (each.name, each.type))))
        if each.type and types[each.name] == 1:
            counted["aliases"] = [resource_name(each.name)]
        elif each.type:
            draft.differs(written, "a job must name the type")
        _define(draft, written, resource_name(each.name, each.type), counted | {"hosts": hosts})


def _import_licences(draft: Draft) -> None:
    setting = draft.cluster.take("Licenses")
    if setting.is_unset:
        return
    counts: Counter[str] = Counter()
    # Older releases wrote `name*4`.
    for name, kind, count in setting.read(lambda text: values.typed_counts(text.replace("*", ":"))):
        counts[resource_name(name, kind)] += count
    for name, count in counts.items():
        _define(draft, Setting(setting.key, name), name, {"consumable": True, "cluster": count})


def _define(draft: Draft, setting: Setting, name: str, resource: dict[str, object]) -> None:
    if name in draft.section("resources"):
        draft.omit(setting, f'another resource has the name "{name}"')
    else:
        draft.section("resources")[name] = resource


def _parse_gres(text: str) -> list[tuple[GenericResource, int]]:
    """Parses a list of `NAME[:TYPE][:no_consume][:COUNT]`. Sockets, as in `(S:0)`, are skipped."""
    found = []
    for entry in filter(None, re.sub(r"\([^()]*\)", "", text).split(",")):
        name, *parts = entry.strip().split(":")
        has_count = parts and re.fullmatch(r"[0-9]+[KMGTP]?", parts[-1].upper())
        count = amount(parts.pop()) if has_count else 1
        types = [part for part in parts if part.lower() != "no_consume"]
        if len(types) > 1 or not name:
            raise Invalid("write each resource as NAME:COUNT or NAME:TYPE:COUNT")
        found.append((GenericResource(name, next(iter(types), None), types == parts), count))
    return found


def _by_pattern(by_host: dict[str, str]) -> dict[str, str]:
    hosts: dict[str, list[str]] = {}
    for host, value in by_host.items():
        hosts.setdefault(value, []).append(host)
    return {key: value for value, names in hosts.items() if value for key in patterns_for(names)}
