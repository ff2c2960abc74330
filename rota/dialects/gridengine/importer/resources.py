"""Imports complexes as resources, with their values on the cluster, on hosts and in queues."""

from rota.dialects.gridengine.config_name_mapping import CLUSTER_SLOTS, COMPLEXES, HOST_SLOTS, TYPES
from rota.dialects.gridengine.importer.field_values import Field
from rota.dialects.gridengine.importer.qconf_parser import Dump
from rota.dialects.gridengine.importer.settings_builder import Draft
from rota.dialects.gridengine.resource_aliases import PER_SLOT, RESOURCES
from rota.dialects.importing.settings_draft import Tree
from rota.model.cluster.resources import BUILT_IN, NUMERIC_TYPES

_SAME_AS = {"load_medium": "load_avg", "np_load_medium": "np_load_avg"}
_PER = {"YES": "slot", "JOB": "job", "HOST": "host"}
_RESERVED_NAMES = ("gpus", "memory", "time")  # qsub knows these, and no resource can have them.
_MEMORY = ("memory", "soft_memory")


class Complexes:
    """The complexes that every cell has are known even without a dump of `qconf -sc`."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._dumps = draft.cell.all("complex")
        self._types = {name: TYPES[each.type] for name, each in COMPLEXES.items()}
        self._names = {each.shortcut: name for name, each in COMPLEXES.items()}
        self._values: dict[str, Tree] = {}
        self.default_memory: Field | None = None
        for name, dump in self._dumps.items():
            self._types[name] = TYPES[_one_of(dump.take("type"), *TYPES)]
            self._names[dump.fields["shortcut"].text] = name

    def name_of(self, word: str) -> str:
        name = word if word in self._types else self._names.get(word, word)
        return _SAME_AS.get(name, name)

    def value(self, name: str, entry: Field) -> object:
        match self._types.get(name):
            case "size":
                return entry.size()
            case "time":
                return entry.duration()
            case "flag":
                return entry.flag()
            case "number":
                return entry.bytes() if entry.text[-1:] in tuple("kmgKMG") else entry.number()
        return entry.text

    def values(self, entry: Field) -> Tree:
        given = {self.name_of(word): each for word, each in entry.pairs().items()}
        return {key: self.value(key, each) for key, each in given.items() if not each.is_infinite}

    def place(self, dump: Dump, values: Tree, level: str, key: str = "") -> None:
        """Records values at a `level` of their resources, such as "hosts", under a host's `key`."""
        for name, value in values.items():
            if name not in self._types:
                self._draft.omissions.append(f"{dump}: {name}={value} (qconf -sc does not have it)")
            elif key:
                self._values.setdefault(name, {}).setdefault(level, {})[key] = value
            else:
                self._values.setdefault(name, {})[level] = value

    def import_hosts(self) -> None:
        draft, by_slots = self._draft, dict[int, list[str]]()
        for name, dump in draft.cell.all("host").items():
            values = self.values(dump.take("complex_values"))
            slots, cpus = values.pop("slots", None), dump.take("processors", "0").whole()
            dump.take("load_values")
            if name == "global":
                self.place(dump, values, "cluster")
                if slots is not None:
                    draft.add_quota({"name": CLUSTER_SLOTS, "limit": {"cpus": slots}})
            else:
                self.place(dump, values, "hosts", name)
                scaling = dump.take("load_scaling").pairs().items()
                factors = {self.name_of(word): each.number() for word, each in scaling}
                self.place(dump, factors, "scaling", name)
                if slots is not None:
                    by_slots.setdefault(slots, []).append(name)
                if slots is not None and 0 < cpus < slots:
                    difference = f"it has {slots} slots, but rota uses only its {cpus} CPUs"
                    draft.differences.append(f"{dump}: {difference}")
            draft.omit_rest(dump, {})

        if by_slots:
            rules = [
                {"hosts": hosts, "each": ["hosts"], "limit": {"cpus": slots}}
                for slots, hosts in by_slots.items()
            ]
            draft.add_quota({"name": HOST_SLOTS, "rules": rules})

    def import_definitions(self) -> None:
        """Runs after hosts and queues, as a standard complex is defined only if it has values."""
        for name in dict.fromkeys([*self._dumps, *self._values]):
            dump, values = self._dumps.get(name), self._values.get(name, {})
            resource = self._define(dump) if dump else {}
            if name == "slots":
                self._draft.section("urgency")["cpus"] = resource.get("urgency", 0)
                continue
            if name in _RESERVED_NAMES:
                self._report_reserved_name(name, resource)
                continue
            self._set_qsub_meaning(name, resource)
            if name in COMPLEXES and not values:
                self._report_unused(name, resource)
                continue
            if self._types[name] != "number" and not resource.get("exclusive"):
                resource = {"type": self._types[name], **resource}
            if resource.get("consumable"):
                self._report_hosts_without_value(name, resource, values)
            if "default" in resource and RESOURCES.get(name) in _MEMORY and name in PER_SLOT:
                self._draft.differences.append(
                    f"complex {name}: its default is counted, but limits no job; "
                    "a queue's default_memory does"
                )
            self._draft.section("resources")[name] = resource | values

    def _define(self, dump: Dump) -> Tree:
        name, resource = dump.name, Tree()
        relation = _one_of(dump.take("relop"), "==", "!=", "<", "<=", ">", ">=", "EXCL")
        consumable = _one_of(dump.take("consumable"), "NO", *_PER)
        requestable = _one_of(entry := dump.take("requestable"), "YES", "NO", "FORCED")
        usual = "<=" if self._types[name] in NUMERIC_TYPES else "=="

        if relation == "EXCL":
            resource["exclusive"] = True
        elif relation != (BUILT_IN[name].relation if name in BUILT_IN else usual):
            resource["relation"] = relation
        if consumable != "NO" and relation != "EXCL":
            resource |= {"consumable": True, "per": _PER[consumable]}
            default = dump.take("default")
            if not default.is_none and self.value(name, default) not in (0, "0", "0s"):
                resource["default"] = self.value(name, default)
                if name == "h_vmem":
                    self.default_memory = default
        if (shortcut := dump.take("shortcut").text) != name:
            resource["aliases"] = [shortcut]
        if requestable == "FORCED":
            resource["forced"] = True
        elif requestable == "NO" and name not in COMPLEXES:
            self._draft.omit(dump, entry, "jobs can ask for any resource")
        if urgency := dump.take("urgency").number():
            resource["urgency"] = urgency
        return resource

    def _set_qsub_meaning(self, name: str, resource: Tree) -> None:
        """`qsub` gives some names a built-in meaning. Adjusts it to what the name meant here."""
        meaning = RESOURCES.get(name)
        if meaning in _MEMORY and self._types[name] == "size":
            is_per_slot = resource.get("per") == "slot"
            if resource.get("consumable") and is_per_slot != (name in PER_SLOT):
                self._draft.section("gridengine", "per_slot")[name] = is_per_slot
        elif meaning and name not in COMPLEXES and self._values.get(name):
            self._draft.section("gridengine", "resources")[name] = "ignored"
            if meaning == "gpus":
                self._draft.differences.append(
                    f"complex {name}: it is only counted, as in Grid Engine; remove it from "
                    "gridengine.resources to have rota hand out the hosts' GPUs too"
                )

    def _report_reserved_name(self, name: str, resource: Tree) -> None:
        if resource.get("per") == "slot" and name != "time":
            self._draft.section("gridengine", "per_slot")[name] = True
        reason = f"-l {name} asks for rota's own --{name}"
        self._draft.omissions.append(f"complex {name} and its values ({reason})")

    def _report_unused(self, name: str, resource: Tree) -> None:
        for key in ("default", "forced", "urgency"):
            if key in resource:
                reason = "no host or queue has a value for it"
                self._draft.omissions.append(f"complex {name}: {key} {resource[key]} ({reason})")

    def _report_hosts_without_value(self, name: str, resource: Tree, values: Tree) -> None:
        """In rota, a job that requests a resource runs only where the resource has a value."""
        without_value = self._draft.cell.all("host").keys() - {"global", *values.get("hosts", ())}
        if "cluster" in values or not without_value:
            return
        if "default" in resource:
            self._draft.omissions.append(
                f"complex {name}: default {resource.pop('default')} "
                f"(it would keep jobs off hosts with no value, such as {min(without_value)})"
            )
        if name in COMPLEXES and name not in BUILT_IN:
            self._draft.differences.append(
                f"complex {name}: jobs that ask for it need a value where they run, "
                f"and {min(without_value)} has none"
            )


def _one_of(entry: Field, *choices: str) -> str:
    if entry.text.upper() not in choices:
        raise entry.error(f'"{entry.text}" is not one of {", ".join(choices)}')
    return entry.text.upper()
