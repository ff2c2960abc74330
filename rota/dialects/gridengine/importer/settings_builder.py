"""The settings as they are put together, and the list of what does not come along."""

from typing import Any

from rota.dialects.gridengine.importer.field_values import Field
from rota.dialects.gridengine.importer.qconf_parser import Cell, Dump

Tree = dict[str, Any]

_NOTHING = ("none", "infinity", "undefined")


class Draft:
    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.tree: Tree = {}
        self.omissions: list[str] = []
        self.differences: list[str] = []

    def section(self, *keys: str) -> Tree:
        section = self.tree
        for key in keys:
            section = section.setdefault(key, {})
        return section

    def omit(self, dump: Dump, entry: Field, reason: str = "") -> None:
        self.omissions.append(f"{dump}: {entry.key} {entry.text}" + f" ({reason})" * bool(reason))

    def omit_rest(self, dump: Dump, inert: dict[str, str]) -> None:
        """`inert` has the values, joined by `|`, with which a key asks for nothing."""
        for key, entry in dump.fields.items():
            usual = (*_NOTHING, *inert.get(key, "").lower().split("|"))
            if any(each.text.lower() not in usual for each in entry.by_host().values()):
                self.omit(dump, entry)

    def group(self, name: str) -> str:
        """An access list that is missing stays empty, so that it lets in nobody new."""
        groups = self.section("groups")
        if name not in groups:
            dump = self.cell.all("access list").get(name)
            groups[name] = members_of(dump) if dump else []
            if dump is None:
                self.omissions.append(f"access list {name}: there is no dump, so it is empty")
        return f"@{name}"

    def users(self, lists: Field) -> list[str]:
        return self.excluded_users(lists) or ["*"]

    def excluded_users(self, lists: Field) -> list[str]:
        return [self.group(name) for name in lists.words()]

    def hosts(self, word: str) -> str:
        """A host or a group, which from now on is sure to exist."""
        groups, name = self.section("host_groups"), word.lstrip("!")
        is_known = name in self.cell.all("host group") or name[1:] in groups
        if name.startswith("@") and not is_known:
            is_all = name == "@allhosts"
            groups[name[1:]] = ["*"] if is_all else []
            has = "every host" if is_all else "no hosts"
            self.omissions.append(f"host group {name}: there is no dump, so it has {has}")
        return word


def members_of(access_list: Dump) -> list[str]:
    """Grid Engine marks a Unix group with `@`, and rota with `%`."""
    words = access_list.fields["entries"].words()
    return [f"%{word[1:]}" if word.startswith("@") else word for word in words]
