"""Imports queues with their overrides, and host groups, parallel environments and calendars."""

import re
from collections.abc import Callable

from rota.dialects.gridengine.config_name_mapping import ALLOCATIONS, SCRIPT_VARIABLES
from rota.dialects.gridengine.importer.field_values import Field
from rota.dialects.gridengine.importer.qconf_parser import Dump
from rota.dialects.gridengine.importer.resources import Complexes
from rota.dialects.gridengine.importer.settings_builder import Draft
from rota.dialects.importing.settings_draft import Tree

_LIMITS = {"h_rt": "max_time", "h_cpu": "max_cpu_time", "h_vmem": "max_memory"}
# With these values, the keys that rota lacks make no difference, so they are not reported.
_INERT = {
    "priority": "0",
    "min_cpu_interval": "00:05:00",
    "qtype": "BATCH INTERACTIVE",
    "rerun": "FALSE",
    "tmpdir": "/tmp",
    "shell": "/bin/sh",
    "shell_start_mode": "unix_behavior",
    "notify": "00:00:60|00:01:00",
    "initial_state": "default|enabled",
}
_INERT_IN_ENVIRONMENTS = {
    "start_proc_args": "/bin/true",
    "stop_proc_args": "/bin/true",
    "control_slaves": "FALSE",
    "job_is_first_task": "TRUE",
    "accounting_summary": "FALSE",
}


def import_queues(draft: Draft, complexes: Complexes) -> None:
    dumps = draft.cell.all("queue")
    if scratch := _common_value(dumps, "tmpdir"):
        draft.section("execution")["scratch"] = scratch.text
    if notify := _common_value(dumps, "notify"):
        draft.section("jobs")["kill_grace"] = notify.duration()
    cluster = draft.cell.all("cluster").get("")
    scripts = {key: cluster.take(key) for key in ("prolog", "epilog")} if cluster and dumps else {}
    for name, dump in dumps.items():
        draft.section("queues")[name] = _QueueConverter(draft, complexes, dump).convert(scripts)

    for name, dump in draft.cell.all("queue instance").items():
        if name.partition("@")[0] not in dumps:
            draft.omissions.append(f"{dump} (a dump of the whole queue is needed)")


def import_default_memory(draft: Draft, default: Field | None) -> None:
    """Without a default, a job gets its queue's `max_memory`, far more than the cell gave it."""
    for name, queue in draft.tree.get("queues", {}).items():
        if not any("max_memory" in each for each in (queue, *queue["overrides"].values())):
            continue
        difference = f"queue {name}: h_vmem is max_memory, which counts for all of a job's slots"
        if default is None:
            difference += "; without default_memory, a job that names no memory reserves it"
        else:
            queue["default_memory"] = default.size()
        draft.differences.append(difference)


def import_host_groups(draft: Draft) -> None:
    for name, dump in draft.cell.all("host group").items():
        hosts = list(map(draft.hosts, dump.take("hostlist", None).words()))
        draft.section("host_groups")[name.removeprefix("@")] = hosts
        draft.omit_rest(dump, {})


def import_environments(draft: Draft) -> None:
    rules = {theirs: ours for ours, theirs in ALLOCATIONS.items()}
    if draft.cell.all("queue"):
        draft.section("parallel_environments")  # Even an empty section replaces rota's defaults.
    for name, dump in draft.cell.all("parallel environment").items():
        rule, urgency = dump.take("allocation_rule", None), dump.take("urgency_slots", "min")
        draft.section("parallel_environments")[name] = {
            "allocation": rules.get(rule.text) or rule.whole(),
            "slots": dump.take("slots", None).whole(),
            "users": draft.users(dump.take("user_lists")),
            "excluded_users": draft.excluded_users(dump.take("xuser_lists")),
            "urgency_slots": urgency.text if urgency.text.isalpha() else urgency.whole(),
        }
        draft.omit_rest(dump, _INERT_IN_ENVIRONMENTS)


def import_calendars(draft: Draft) -> None:
    for name, dump in draft.cell.all("calendar").items():
        entries = {key: dump.take(key, None) for key in ("week", "year")}
        draft.section("calendars")[name] = {
            key: [] if each.is_none else re.sub(r"\s*([,=])\s*", r"\1", each.text).split()
            for key, each in entries.items()
        }
        draft.omit_rest(dump, {})


def _common_value(dumps: dict[str, Dump], key: str) -> Field | None:
    """rota has one value of this key for all queues, so it is imported only if they agree on it."""
    texts = {dump.fields[key].text if key in dump.fields else "" for dump in dumps.values()}
    if len(texts) != 1 or (text := texts.pop()) in ("", *_INERT[key].split("|")) or "[" in text:
        return None
    return [dump.take(key) for dump in dumps.values()].pop()


class _QueueConverter:
    def __init__(self, draft: Draft, complexes: Complexes, dump: Dump) -> None:
        self._draft, self._complexes, self._dump = draft, complexes, dump
        self._variants: dict[str, Tree] = {"": {}}  # the overrides by hosts; "" is the queue itself

    def convert(self, scripts: dict[str, Field]) -> Tree:
        draft, dump = self._draft, self._dump
        hosts = list(map(draft.hosts, dump.take("hostlist", None).words()))
        dump.fields["slots"] = dump.take("slots", None)  # This only checks that the key is there.
        self._convert_key("slots", "slots", Field.whole)
        self._convert_key("seq_no", "sequence", Field.whole)
        for key in _LIMITS:
            self._limit(key)
        self._convert_key("user_lists", "users", draft.users)
        self._convert_key("xuser_lists", "excluded_users", draft.excluded_users)
        self._projects()
        self._convert_key("pe_list", "parallel_environments", self._environments)
        for key in ("prolog", "epilog"):
            self._script(key, scripts.get(key))
        self._convert_key("calendar", "calendar", lambda entry: "" if entry.is_none else entry.text)
        self._thresholds()
        self._subordinates()
        self._values()
        self._checkpoints()
        draft.omit_rest(dump, _INERT)

        self._keep_open_to_all()
        own = {key: value for key, value in self._variants.pop("").items() if value != ""}
        return {"default": True, "hosts": hosts, **own, "overrides": self._variants}

    def _set(self, hosts: str, key: str, value: object) -> None:
        self._variants.setdefault(self._draft.hosts(hosts), {})[key] = value

    def _convert_key(self, theirs: str, ours: str, read: Callable[[Field], object]) -> None:
        if theirs in self._dump.fields:
            for hosts, entry in self._dump.take(theirs).by_host().items():
                self._set(hosts, ours, read(entry))

    def _limit(self, key: str) -> None:
        """An override cannot lift a limit, so the limit is set only on the hosts that have it."""
        entries = self._dump.take(key, "INFINITY").by_host()
        for hosts, entry in entries.items():
            self._draft.hosts(hosts)
            if entry.is_infinite:
                continue
            narrower = [other for other in entries if _breadth(other) < _breadth(hosts)]
            where = hosts
            if any(entries[other].is_infinite for other in narrower):
                where = "&!".join([hosts or "*", *narrower])
            value = entry.size() if key == "h_vmem" else entry.duration()
            self._variants.setdefault(where, {})[_LIMITS[key]] = value

    def _projects(self) -> None:
        allowed, excluded = (self._dump.take(key).by_host() for key in ("projects", "xprojects"))
        for hosts in allowed | excluded:
            names = allowed.get(hosts, allowed[""]).words()
            names += [f"!{name}" for name in excluded.get(hosts, excluded[""]).words()]
            self._set(hosts, "projects", names)

    def _environments(self, entry: Field) -> list[str]:
        known = self._draft.cell.all("parallel environment")
        if missing := [name for name in entry.words() if name not in known]:
            self._draft.omit(self._dump, entry.with_text(" ".join(missing)), "there is no dump")
        return [name for name in entry.words() if name in known]

    def _script(self, key: str, of_cluster: Field | None) -> None:
        for hosts, own in self._dump.take(key).by_host().items():
            entry = of_cluster if own.is_none and of_cluster else own
            line = "" if entry.is_none else entry.text
            if re.match(r"[\w.-]+@", line):
                self._draft.omit(self._dump, entry, "rota runs it only as the job's user")
                line = ""
            elif unknown := set(re.findall(r"\$(\w+)", line)) - SCRIPT_VARIABLES.keys():
                self._draft.omit(self._dump, entry, f"rota has no ${min(unknown)}")
                line = ""
            line = re.sub(r"\$(\w+)", lambda found: SCRIPT_VARIABLES[found[1]], line)
            self._set(hosts, key, line)

    def _thresholds(self) -> None:
        for key in ("load_thresholds", "suspend_thresholds"):
            self._convert_key(key, key, self._complexes.values)
        self._convert_key("nsuspend", "suspend_count", Field.whole)
        self._convert_key("suspend_interval", "suspend_interval", Field.duration)
        for variant in self._variants.values():
            for key, off in (("suspend_count", 0), ("suspend_interval", "0s")):
                if variant.get(key) == off:
                    del variant[key]
                    variant["suspend_thresholds"] = {}

    def _subordinates(self) -> None:
        for hosts, entry in self._dump.take("subordinate_list").by_host().items():
            if by_slot := re.fullmatch(r"slots\s*=\s*(\d+)\s*\((.*)\)", entry.text):
                words = entry.with_text(by_slot[2]).words()
                below = [_slotwise_subordinate(entry.with_text(word)) for word in words]
                self._set(hosts, "subordinate_slots", entry.with_text(by_slot[1]).whole())
            else:
                below = [
                    {"queue": name, "threshold": each.whole() if each.text else "full"}
                    for name, each in entry.pairs().items()
                ]
            self._set(hosts, "subordinates", below)

    def _keep_open_to_all(self) -> None:
        """In rota, a queue with subordinates is for operators only, unless it lists its users."""
        own = self._variants[""]
        has_subordinates = any(variant.get("subordinates") for variant in self._variants.values())
        if own.setdefault("users", ["*"]) == ["*"] and not has_subordinates:
            del own["users"]

    def _values(self) -> None:
        dump, entries = self._dump, self._dump.take("complex_values").by_host()
        values = {hosts: self._complexes.values(entry) for hosts, entry in entries.items()}
        for hosts, own in values.items():
            key = f"{dump.name}@{self._draft.hosts(hosts)}" if hosts else dump.name
            self._complexes.place(dump, own, "queues", key)
            if kept := values[""].keys() - own.keys():
                names = ", ".join(sorted(kept))
                self._draft.differences.append(f"{dump}: its {names} holds on {hosts} too")

    def _checkpoints(self) -> None:
        entry, known = self._dump.take("ckpt_list"), self._draft.cell.all("checkpoint environment")
        if any(set(each.words()) != set(known) for each in entry.by_host().values()):
            self._draft.omit(self._dump, entry, "every queue takes every checkpoint environment")


def _breadth(hosts: str) -> int:
    """Returns 0 for one host, 1 for a host group, and 2 for "", which is the whole queue."""
    return 2 if not hosts else int(hosts.startswith("@"))


def _slotwise_subordinate(entry: Field) -> Tree:
    name, sequence, action, *rest = [*entry.text.split(":"), "", ""]
    if action not in ("", "sr", "lr") or any(rest):
        raise entry.error(f'expected QUEUE:NUMBER:sr or QUEUE:NUMBER:lr, not "{entry.text}"')
    return {
        "queue": name,
        "sequence": entry.with_text(sequence or "0").whole(),
        "victim": "longest" if action == "lr" else "shortest",
    }
