"""Extends the draft of the settings with a cell's dumps, access lists and host groups."""

from rota.dialects.gridengine.importer.field_values import Field
from rota.dialects.gridengine.importer.qconf_parser import Cell, Dump
from rota.dialects.importing.settings_draft import SettingsDraft

_UNSET = ("none", "infinity", "undefined")


class Draft(SettingsDraft):
    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self.cell = cell

    def omit(self, dump: Dump, entry: Field, reason: str = "") -> None:
        omission = f"{dump}: {entry.key} {entry.text}"
        self.omissions.append(f"{omission} ({reason})" if reason else omission)

    def omit_rest(self, dump: Dump, inert: dict[str, str]) -> None:
        """Reports the fields left in a dump, unless a value is among its key's `a|b` in `inert`."""
        for key, entry in dump.fields.items():
            usual = (*_UNSET, *inert.get(key, "").lower().split("|"))
            if any(each.text.lower() not in usual for each in entry.by_host().values()):
                self.omit(dump, entry)

    def group(self, name: str) -> str:
        """Imports an access list as a group. One with no dump is empty, so it lets nobody in."""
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
        """Returns the name of a host or host group, after defining a group that has no dump."""
        groups, name = self.section("host_groups"), word.lstrip("!")
        is_known = name in self.cell.all("host group") or name[1:] in groups
        if name.startswith("@") and not is_known:
            is_all = name == "@allhosts"
            groups[name[1:]] = ["*"] if is_all else []
            has = "every host" if is_all else "no hosts"
            self.omissions.append(f"host group {name}: there is no dump, so it has {has}")
        return word


def members_of(access_list: Dump) -> list[str]:
    return list(map(member_of, access_list.fields["entries"].words()))


def member_of(word: str) -> str:
    """Grid Engine marks a Unix group with `@`, and rota with `%`."""
    return f"%{word[1:]}" if word.startswith("@") else word
