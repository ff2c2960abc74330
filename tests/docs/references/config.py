"""Every key of `rota.yaml`, from its JSON Schema."""

import re
from itertools import groupby
from typing import NamedTuple

import yaml

from rota.config.json_schema import json_schema
from tests.docs.pages import sections
from tests.docs.references.markdown import document, table

INTRODUCTION = """\
The file is optional, as is every key. [Running a cluster](../cluster.md#rotayaml) tells how to
check and apply it, and how to have an editor complete it. A [preset](../simulation.md#presets)
changes some of the defaults.

Durations are `90s`, `5m`, `1h30m`, `7d` or `1:30:00`, and sizes `512M`, `1.5G` or `4GiB`. A list
of plain values may be given as its one value. `NAME` stands for a name that you choose, and `[]`
for an entry of a list. A key with no default is unset."""

# Where keys are explained. The longest path that leads to a key counts.
EXPLAINED_IN = {
    "preset": "simulation.md#presets",
    "scheduler": "cluster.md#rotayaml",
    "scheduler.slot_search": "queues.md#parallel-jobs",
    "scheduler.record": "waiting.md#cycles",
    "jobs.kill_grace": "resources.md#limits",
    "jobs.tell_waste_after": "resources.md#efficiency",
    "jobs.script_timeout": "queues.md#queues",
    "jobs.submit_hook": "queues.md#the-submit-hook",
    "jobs.mailer": "gridengine.md#names",
    "execution.sample_interval": "resources.md#usage",
    "execution.cgroups": "resources.md#limits",
    "execution.reprioritize": "resources.md#cpu-shares-on-a-host",
    "execution.scratch": "resources.md#process-families",
    "execution.sensors": "resources.md#host-reports",
    "execution.container": "kinds.md#containers",
    "execution.vm_launcher": "kinds.md#virtual-machines",
    "ray": "machines.md#leases",
    "web": "ray.md#the-server",
    "retention": "upkeep.md#retention",
    "queues": "queues.md#queues",
    "queues.NAME.subordinates": "queues.md#preemption",
    "queues.NAME.overrides.NAME.subordinates": "queues.md#preemption",
    "host_groups": "queues.md#queues-resources-and-quotas",
    "resources": "queues.md#resources",
    "parallel_environments": "queues.md#parallel-jobs",
    "checkpoints": "kinds.md#checkpoints",
    "quotas": "queues.md#quotas",
    "calendars": "queues.md#calendars",
    "load": "queues.md#load",
    "backfill": "waiting.md#reservation-and-backfill",
    "order": "order.md#classic-orders",
    "order.weights": "order.md#urgency-and-weights",
    "order.patience": "simulation.md#the-predictive-order",
    "shares": "order.md#the-share-tree",
    "shares.rule": "order.md#tickets",
    "tickets": "order.md#tickets",
    "urgency": "order.md#urgency-and-weights",
    "caps": "order.md#caps-and-access",
    "access": "order.md#caps-and-access",
    "access.trusted_users": "security.md#security-who-is-trusted-with-what",
    "access.root_jobs": "security.md#security-who-is-trusted-with-what",
    "groups": "order.md#caps-and-access",
    "users": "order.md#tickets",
    "departments": "order.md#tickets",
    "projects": "order.md#tickets",
    "projects.NAME.users": "order.md#caps-and-access",
    "projects.NAME.excluded_users": "order.md#caps-and-access",
    "gridengine": "gridengine.md#names",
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
    """A section that stands in several places has its keys listed at the first."""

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
        """Its type in words, and the keys below it."""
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
            if lists:  # what follows is its one value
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
        parts += [f"## {section}", table(("Key", "Type", "Default", "See"), rows)]
    return document("Keys of rota.yaml", INTRODUCTION, *parts)


def _link(place):
    page, anchor = place.split("#")
    heading = sections(f"docs/{page}")[anchor].splitlines()[0]
    return f"[{heading.lstrip('# ').partition(':')[0]}](../{place})"
