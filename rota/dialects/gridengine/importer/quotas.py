"""Imports resource quota sets."""

import re

from rota.dialects.gridengine.config_name_mapping import QUOTA_FILTERS
from rota.dialects.gridengine.importer.field_values import Field
from rota.dialects.gridengine.importer.qconf_parser import Dump
from rota.dialects.gridengine.importer.resources import Complexes
from rota.dialects.gridengine.importer.settings_builder import Draft
from rota.dialects.gridengine.resource_aliases import RESOURCES
from rota.dialects.importing.settings_draft import Tree

_FILTER_KEYS = {theirs: ours for ours, theirs in QUOTA_FILTERS.items()}


def import_quotas(draft: Draft, complexes: Complexes) -> None:
    for name, dump in draft.cell.all("quota").items():
        is_enabled = dump.take("enabled", "TRUE").flag()
        rules = [_rule(draft, complexes, dump, entry) for entry in dump.rules]
        draft.add_quota({"name": name, "enabled": is_enabled, "rules": rules})
        draft.omit_rest(dump, {"description": '""'})


def _rule(draft: Draft, complexes: Complexes, dump: Dump, entry: Field) -> Tree:
    words = re.sub(r"\s*([,=])\s*|(?<=\{)\s+|\s+(?=\})", r"\1", entry.text).split()
    clauses = dict(zip(words[::2], words[1::2], strict=False))
    if len(words) % 2 or "to" not in clauses or clauses.keys() - {"name", "to", *_FILTER_KEYS}:
        raise entry.error('expected filters and limits, as in "users {*} to slots=8"')

    rule: Tree = {"name": clauses["name"]} if "name" in clauses else {}
    each = []
    for theirs, key in _FILTER_KEYS.items():
        if (text := clauses.get(theirs)) is None:
            continue
        names = rule[key] = text.strip("{}").split(",")
        if text.startswith("{"):
            each.append(key)
        for name in names:
            if key == "hosts":
                draft.hosts(name)
            elif key == "users" and name.lstrip("!").startswith("@"):
                draft.group(name.lstrip("!")[1:])

    limit: Tree = {}
    for word, value in entry.with_text(clauses["to"]).pairs().items():
        name = complexes.name_of(word)
        if "$" in value.text:
            draft.omit(dump, entry, "a limit cannot be a formula")
        elif not value.is_infinite:
            is_defined = name in draft.tree.get("resources", {})
            meaning = None if is_defined else RESOURCES.get(name)
            measure = meaning if meaning in ("cpus", "gpus", "memory") else None
            limit[measure or name] = complexes.value(name, value)
    return rule | {"each": each or False, "limit": limit}
