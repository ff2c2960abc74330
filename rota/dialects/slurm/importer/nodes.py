"""Reads the nodes and node sets, and imports their states and weights."""

import math
import re

from rota.dialects.importing.settings_draft import Tree
from rota.dialects.slurm import host_lists
from rota.dialects.slurm.importer.host_patterns import patterns_for
from rota.dialects.slurm.importer.records import Record, Setting
from rota.dialects.slurm.importer.settings_builder import Draft
from rota.model.errors import Invalid

_DOWN_GROUP = "down"
_DOWN_STATES = ("down", "drain", "drained", "fail", "failing")
_HARDWARE = (
    "CPUs", "Procs", "Boards", "Sockets", "SocketsPerBoard", "CoresPerSocket", "ThreadsPerCore",
    "RealMemory", "TmpDisk", "NodeAddr", "BcastAddr", "Port", "Reason",
)  # fmt: skip


class Nodes:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        records = draft.conf.records
        self.lines = [(each, _names_of(each, "NodeName")) for each in records["nodename"]]
        self.records: dict[str, Record] = {}  # by node
        for record, names in self.lines:
            if twice := next((name for name in names if name in self.records), None):
                raise Invalid(f'{record.place}: the node "{twice}" is defined already')
            self.records |= dict.fromkeys(names, record)

        self._sets: dict[str, list[str]] = {}
        for record in records["nodeset"]:
            feature = record.take("Feature").text
            having = [name for name, each in self.records.items() if feature in features_of(each)]
            self._sets[record.name] = self.named(record.take("Nodes")) + having
        self._down = self._find_down()
        self._weights = {
            name: each.take("Weight").number() or 1 for name, each in self.records.items()
        }

    def named(self, setting: Setting) -> list[str]:
        """Expands a list of nodes and node sets."""
        if setting.text.upper() == "ALL":
            return list(self.records)
        names = setting.read(_expand)
        return list(dict.fromkeys(each for name in names for each in self._sets.get(name, [name])))

    def placement(self, setting: Setting) -> Tree:
        """Returns the keys of a queue that say which hosts it has, and which it prefers."""
        names, groups = self.named(setting), self._draft.section("host_groups")
        hosts = ["*"] if setting.text.upper() == "ALL" else patterns_for(names)
        if not self._down.keys().isdisjoint(names):
            groups[_DOWN_GROUP] = patterns_for(self._down)
            hosts.append(f"!@{_DOWN_GROUP}")

        overrides = {}
        if len(weights := sorted({self._weights.get(name, 1) for name in names})) > 1:
            self._draft.section("load")["sort"] = "sequence"
            for weight in weights[1:]:
                alike = (name for name, own in self._weights.items() if own == weight)
                groups[f"weight_{weight}"] = patterns_for(alike)
                overrides[f"@weight_{weight}"] = {"sequence": min(weight, 2**31 - 1)}
        return {"hosts": hosts, "overrides": overrides}

    def total_cpus(self) -> int:
        return sum(_cpus_of(record) * len(names) for record, names in self.lines)

    def report_rest(self) -> None:
        draft = self._draft
        if self.lines:
            how = "rota measures each host, which must join under its NodeName"
            draft.omissions.append(f"the CPUs, memory, GPUs and addresses of the nodes ({how})")
        for record, _ in self.lines:
            record.take(*_HARDWARE)
            for setting in record.rest({"nodehostname": record.name.lower()}):
                draft.omit(setting, "", "node", record.name)
        for record in draft.conf.records["frontendname"]:
            draft.omit(Setting("FrontendName", record.name))

    def _find_down(self) -> dict[str, None]:
        down: dict[str, None] = {}
        listed = [
            (each, _names_of(each, "DownNodes")) for each in self._draft.conf.records["downnodes"]
        ]
        for lines, default in ((self.lines, "UNKNOWN"), (listed, "DOWN")):
            for record, names in lines:
                state = Setting("State", record.take("State").text or default)
                if state.text.lower() in _DOWN_STATES:
                    down |= dict.fromkeys(names)
                    how = f"no queue uses a host while it is in host_groups.{_DOWN_GROUP}"
                    self._draft.differs(state, how, "node", record.name)
                elif state.text.lower() not in ("unknown", "idle", "up"):
                    self._draft.omit(state, "", "node", record.name)
        return down


def features_of(node: Record) -> list[str]:
    return node.take("Features", "Feature").words()


def _names_of(record: Record, key: str) -> list[str]:
    return Setting(key, record.name, record.place).read(_expand)


def _expand(text: str) -> list[str]:
    names = host_lists.expand(text)
    if odd := next((name for name in names if not re.fullmatch(r"\w[\w.+-]{0,254}", name)), None):
        raise Invalid(f'"{odd:.60}" is not the name of a host')
    return names


def _cpus_of(node: Record) -> int:
    def count(*keys: str) -> int:
        return node.take(*keys).number()

    sockets = count("Sockets") or (count("Boards") or 1) * (count("SocketsPerBoard") or 1)
    threads = math.prod(count(key) or 1 for key in ("CoresPerSocket", "ThreadsPerCore"))
    return count("CPUs", "Procs") or sockets * threads
