"""Writes the imported settings as a `rota.yaml` that passes the check and repeats no default."""

import json
from typing import Any, NamedTuple

import msgspec
import yaml

from rota.config.site_file import read_settings
from rota.dialects.importing.settings_draft import SettingsDraft, Tree
from rota.model.errors import Invalid
from rota.model.settings.ordering import PriorityWeights
from rota.model.settings.site import Settings
from rota.model.terminal_text import printable

_Step = tuple[Any, Any]  # a mapping or a list, and a key of it
_NAME = "rota.yaml"
_REMOVED = object()


class Imported(NamedTuple):
    yaml: str
    report: list[str]


def drop_invalid_keys(draft: SettingsDraft) -> Settings:
    """Checks the draft as a `rota.yaml`, and moves each refused key to the draft's omissions."""
    while True:
        draft.tree = json.loads(json.dumps(draft.tree))  # After this, no two keys share a list.
        try:
            return read_settings(_yaml(draft.tree).encode(), _NAME)
        except Invalid as error:
            mistakes = [line.partition(": ")[2] for line in str(error).split("\n")]
            found = [_locate(draft.tree, mistake) for mistake in mistakes]
            if not any(steps for steps, _ in found):
                raise

        for steps, problem in found:
            keys = [str(key) for _, key in steps]
            if keys[:1] == ["quotas"] and "limit" not in keys:
                steps = steps[:4]  # Without the filter a rule would limit more jobs, so drop it.
            if steps:
                holder, key = steps[-1]
                path = ".".join(keys[: len(steps)])
                if holder[key] is not _REMOVED:
                    value = json.dumps(_without_removed(holder[key]), ensure_ascii=False)
                    draft.omissions.append(f"{path}: {value} ({problem})")
                holder[key] = _REMOVED
        draft.tree = _without_removed(draft.tree)


def write(draft: SettingsDraft, title: str) -> Imported:
    settings = drop_invalid_keys(draft)
    tree = _without_defaults(draft.tree, settings)
    report = _report(draft)
    parts = ["".join(f"# {printable(line)}\n" for line in (title, *report))]
    parts += [_yaml({key: tree[key]}) for key in Settings.__struct_fields__ if key in tree]
    return Imported("\n".join(parts), report)


def _report(draft: SettingsDraft) -> list[str]:
    lines = []
    for title, entries in (
        ("Not carried over:", draft.omissions),
        ("Carried over with a difference:", draft.differences),
    ):
        if entries:
            lines += [title, *(f"  {entry}" for entry in dict.fromkeys(entries))]
    return lines


def _yaml(tree: Tree) -> str:
    return yaml.safe_dump(tree, sort_keys=False, default_flow_style=None, width=96)


def _locate(tree: Tree, mistake: str) -> tuple[list[_Step], str]:
    """Splits an error into path and problem. Keys can contain dots, so this follows the tree."""
    steps: list[_Step] = []
    holder: Any = tree
    while isinstance(holder, dict | list):
        keys = holder if isinstance(holder, dict) else range(len(holder))
        fitting = [key for key in keys if mistake.startswith((f"{key}.", f"{key}: "))]
        if not fitting:
            break
        key = max(fitting, key=lambda key: len(str(key)))
        steps.append((holder, key))
        holder, mistake = holder[key], mistake[len(str(key)) + 1 :]
    return steps, mistake.strip()


def _without_removed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_removed(each) for key, each in value.items() if each is not _REMOVED}
    if isinstance(value, list):
        return [_without_removed(each) for each in value if each is not _REMOVED]
    return value


def _without_defaults(written: Any, read: Any) -> Any:
    if isinstance(read, PriorityWeights):  # Default weights differ from having no weights.
        return written
    if isinstance(read, msgspec.Struct):
        defaults = {
            each.name: each.default_factory() if callable(each.default_factory) else each.default
            for each in msgspec.structs.fields(read)
        }
        return {
            key: _without_defaults(value, getattr(read, key))
            for key, value in written.items()
            if getattr(read, key) != defaults[key]
        }
    if isinstance(read, dict):
        return {key: _without_defaults(value, read[key]) for key, value in written.items()}
    if isinstance(read, tuple):
        return [_without_defaults(*pair) for pair in zip(written, read, strict=True)]
    return written
