"""Parses the file that `sacctmgr dump` writes into a tree of accounts and their users."""

import re
from collections.abc import Iterator
from pathlib import Path

from rota.dialects.slurm.importer.records import Record, Setting, checked_name, read_lines
from rota.model.errors import Invalid

ROOT = "root"

_LINE = re.compile(r"(cluster|parent|account|user)\s*-\s*(.*)", re.IGNORECASE)
_FIELD = re.compile(r"""(?:'[^']*'|"[^"]*"|[^:'"#])+""")
_SETTING = re.compile(r"\s*(\w+)\s*([+-]?)=(.*)")
_MAX_DEPTH = 25


class Account:
    """The root account has the settings of the dump's `Cluster` line."""

    def __init__(self, record: Record, parent: "Account | None") -> None:
        self.record, self.name = record, record.name
        self.lineage: list[Account] = [self, *(parent.lineage if parent else ())]
        self.children: list[Account] = []
        self.users: list[Record] = []  # A user has one record, or one for each partition.

    def walk(self) -> Iterator["Account"]:
        """Yields this account and all those below it."""
        yield self
        for child in self.children:
            yield from child.walk()

    def records_above(self) -> list[Record]:
        """Lists the records from which a user of this account inherits, the nearest first."""
        return [account.record for account in self.lineage]


class Dump:
    def __init__(self, path: Path) -> None:
        self.cluster = ""
        self.root = Account(Record(ROOT, {}), None)
        self.accounts = {ROOT: self.root}
        self._parent = self.root
        for number, line in enumerate(map(str.strip, read_lines(path)), 1):
            if line and not line.startswith("#"):
                self._add(*_parse_line(line, f"{path}:{number}"))
        if not any(account.users for account in self.accounts.values()):
            raise Invalid(f"{path} has no users; write it with: sacctmgr dump CLUSTER file=FILE")

    def associations(self) -> Iterator[tuple[Account, Record]]:
        return ((account, user) for account in self.root.walk() for user in account.users)

    def _add(self, kind: str, record: Record) -> None:
        if kind == "user":
            self._parent.users.append(record)
            return
        name = record.name = record.name.lower()  # Slurm keeps these names in lower case.
        if kind == "cluster":
            if self.cluster:
                raise Invalid(f"{record.place}: this is a second cluster; give the dump of one")
            self.cluster, self.root.record = name, record
        elif kind == "parent":
            if name not in self.accounts:
                raise Invalid(f'{record.place}: no earlier line defines the account "{name}"')
            self._parent = self.accounts[name]
        elif name in self.accounts:
            raise Invalid(f'{record.place}: the account "{name}" is defined already')
        elif len(self._parent.lineage) > _MAX_DEPTH:
            raise Invalid(f"{record.place}: the tree is more than {_MAX_DEPTH} levels deep")
        else:
            self.accounts[name] = Account(record, self._parent)
            self._parent.children.append(self.accounts[name])


def _parse_line(line: str, place: str) -> tuple[str, Record]:
    if not (found := _LINE.fullmatch(line)) or not (fields := _fields(found[2], place)):
        expected = "a line such as \"Account - 'physics':Fairshare=10\", from `sacctmgr dump`"
        raise Invalid(f'{place}: expected {expected}, but found "{line:.60}"')
    name = Setting(found[1], _unquoted(fields[0]), place).read(checked_name)

    settings: dict[str, Setting] = {}
    for field in fields[1:]:
        if parts := _SETTING.fullmatch(field):
            text = parts[2] + _unquoted(parts[3])  # `QOS+=high` is the same as `QOS=+high`.
            settings[parts[1].lower()] = Setting(parts[1], text, place)
        elif settings:  # The colon was part of the value, as in `1:00:00`.
            key, last = settings.popitem()
            settings[key] = last._replace(text=f"{last.text}:{field.strip()}")
        else:
            raise Invalid(f'{place}: expected Key=value, but found "{field:.60}"')
    return found[1].lower(), Record(name, settings, place)


def _fields(text: str, place: str) -> list[str]:
    """Splits at the colons that are neither in quotes nor in the name of a typed resource."""
    between = _FIELD.sub("", text).replace(":", "")
    if between and not between.startswith("#"):
        raise Invalid(f"{place}: a quote is not closed")
    uncommented = re.sub(r"""('[^']*'|"[^"]*")|#.*""", lambda found: found[1] or "", text)
    fields: list[str] = []
    for field in filter(str.strip, _FIELD.findall(uncommented)):
        if fields and re.search(r"[=,]gres/[\w.-]+$", fields[-1], re.IGNORECASE):
            fields[-1] += f":{field}"
        else:
            fields.append(field)
    return fields


def _unquoted(text: str) -> str:
    return text.strip().strip("'\"")
