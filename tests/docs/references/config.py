"""Generates the reference of every key of `rota.yaml`, from its JSON Schema."""

import re
from itertools import groupby
from typing import NamedTuple

import yaml

from rota.config.json_schema import json_schema
from tests.docs.pages import sections
from tests.docs.references.markdown import document, table

INTRODUCTION = """\
This page lists every key of `rota.yaml`. The file is optional, and so is each key.
[Administration](../administration.md#change-the-configuration) explains how to check and apply the
file, and how to have an editor complete it. A [preset](../scheduling.md#presets) changes some of
the defaults.

Write a duration as `90s`, `5m`, `1h30m`, `7d` or `1:30:00`, and a size as `512M`, `1.5G` or `4GiB`.
If a list of plain values has only one entry, you can leave out the brackets. In the keys below,
`NAME` stands for a name that you choose, and `[]` stands for an entry of a list. A key without a
default is unset."""

# The section of the manual that explains each key. The longest matching path wins.
EXPLAINED_IN = {
    "preset": "scheduling.md#presets",
    "scheduler": "administration.md#change-the-configuration",
    "scheduler.slot_search": "queues.md#parallel-environments",
    "scheduler.record": "scheduling.md#inspect-the-scheduling-cycles",
    "jobs.kill_grace": "limits.md#time-and-memory-limits",
    "jobs.tell_waste_after": "monitoring.md#what-a-job-should-ask-for",
    "jobs.idle_gpus": "monitoring.md#stop-jobs-that-leave-gpus-idle",
    "jobs.script_timeout": "queues.md#queues",
    "jobs.submit_hook": "queues.md#the-submit-hook",
    "jobs.mailer": "notifications.md#set-up-mail",
    "webhooks": "notifications.md#set-up-webhooks",
    "execution.sample_interval": "monitoring.md#what-is-measured",
    "execution.cgroups": "limits.md#cgroups",
    "execution.processes_per_cpu": "limits.md#cgroups",
    "execution.reprioritize": "scheduling.md#cpu-shares-on-a-host",
    "execution.scratch": "jobs.md#the-jobs-environment",
    "execution.sensors": "queues.md#load-sensors",
    "execution.container": "job-types.md#containers",
    "execution.vm_launcher": "job-types.md#virtual-machines",
    "ray": "multi-node.md#sharing-a-ray-cluster",
    "web": "security.md#the-web-server-and-its-tokens",
    "retention": "administration.md#retention",
    "queues": "queues.md#queues",
    "queues.NAME.subordinates": "queues.md#preemption",
    "queues.NAME.overrides.NAME.subordinates": "queues.md#preemption",
    "host_groups": "queues.md#host-groups-and-patterns",
    "resources": "queues.md#resources",
    "parallel_environments": "queues.md#parallel-environments",
    "checkpoints": "job-types.md#checkpoints",
    "quotas": "queues.md#quotas",
    "calendars": "queues.md#calendars",
    "load": "queues.md#load",
    "backfill": "scheduling.md#backfill",
    "order": "scheduling.md#other-orders",
    "order.weights": "scheduling.md#urgency-and-weights",
    "order.patience": "scheduling.md#the-predictive-order",
    "shares": "scheduling.md#fair-share",
    "shares.rule": "scheduling.md#tickets",
    "shares.tree.NAME.guarantee": "teams.md#guarantees",
    "shares.tree.NAME.limit": "teams.md#limits",
    "shares.tree.NAME.budget": "teams.md#budgets",
    "preemption": "teams.md#what-a-preempted-task-sees",
    "tickets": "scheduling.md#tickets",
    "urgency": "scheduling.md#urgency-and-weights",
    "caps": "queues.md#caps",
    "access": "security.md#access-lists",
    "access.trusted_users": "security.md#serve-several-users",
    "access.root_jobs": "security.md#serve-several-users",
    "groups": "security.md#access-lists",
    "users": "scheduling.md#tickets",
    "departments": "scheduling.md#tickets",
    "projects": "scheduling.md#tickets",
    "projects.NAME.users": "security.md#access-lists",
    "projects.NAME.excluded_users": "security.md#access-lists",
    "gridengine": "gridengine.md#resource-names-and-site-settings",
}


class Key(NamedTuple):
    path: str
    type: str
    default: str

    @property
    def explained_in(self):
        words = self.path.replace("[]", "").split(".")
        paths = (".".join(words[:length]) for length in range(len(words), 0, -1))
        return next(EXPLAINED_IN[each] for each in paths if each in EXPLAINED_IN)


class Keys:
    """Collects all keys. A section that appears in several places is listed only at the first."""

    def __init__(self):
        schema = json_schema()
        self._definitions = schema["$defs"]
        self._listed_at = {}
        self.all = self._keys_of(schema, "")

    def _keys_of(self, section, prefix):
        keys = []
        for name, value in section["properties"].items():
            words, below = self._describe(value, prefix + name)
            if name in section.get("required", ()):
                keys.append(Key(prefix + name, words, "must be given"))
            elif "default" in value:
                keys.append(Key(prefix + name, words, _default(value["default"], below)))
            keys += below
        return keys

    def _describe(self, value, path):
        """Returns the value's type in words, and the keys below it."""
        if "enum" in value:
            return ", ".join(f"`{each}`" for each in value["enum"]), []
        if "items" in value:
            words, below = self._describe(value["items"], f"{path}[]")
            return f"list of {words}", below
        if "additionalProperties" in value:
            words, below = self._describe(value["additionalProperties"], f"{path}.NAME")
            return f"`NAME`: {words}", below
        if "anyOf" in value:
            choices = [each for each in value["anyOf"] if each != {"type": "null"}]
            lists = [place for place, each in enumerate(choices) if "items" in each]
            if lists:  # the choices after a list are its form without brackets
                del choices[lists[0] + 1 :]
            parts = [self._describe(each, path) for each in choices]
            return " or ".join(words for words, _ in parts), parts[0][1]

        name = value["$ref"].rpartition("/")[2]
        if "properties" not in self._definitions[name]:
            return value.get("title") or name.replace("_", " "), []
        if name in self._listed_at:
            return f"the keys of `{self._listed_at[name]}`", []
        self._listed_at[name] = path
        return "the keys below", self._keys_of(self._definitions[name], f"{path}.")


def _default(value, below):
    if value in (None, [], {}):
        return ""
    if below:
        return ", ".join(f"`{name}`" for name in value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = yaml.safe_dump(value, default_flow_style=True).removesuffix("...\n")
    return f"`{text.strip()}`"


def page():
    parts = []
    for section, keys in groupby(Keys().all, lambda key: re.match(r"\w+", key.path)[0]):
        rows = [(f"`{key.path}`", key.type, key.default, _link(key.explained_in)) for key in keys]
        parts += [f"## {section}", table(("Key", "Type", "Default", "Explained in"), rows)]
    return document("Keys of rota.yaml", INTRODUCTION, *parts)


def _link(place):
    page, anchor = place.split("#")
    heading = sections(f"docs/{page}")[anchor].splitlines()[0]
    return f"[{heading.lstrip('# ')}](../{place})"
