"""Imports who may use a partition. If rota cannot express a restriction, the queue is closed."""

import re

from rota.dialects.importing.settings_draft import Tree
from rota.dialects.slurm.importer.dump_parser import Account, Dump
from rota.dialects.slurm.importer.records import Record, Setting, checked_name
from rota.dialects.slurm.importer.settings_builder import Draft

_KIND = "partition"
_DEFAULT_QOS = "normal"
_NEEDS_DUMP = "you import with --accounts"


def access_keys(draft: Draft, partition: Record) -> Tree:
    return _Access(draft, partition).keys()


class _Access:
    def __init__(self, draft: Draft, partition: Record) -> None:
        self._draft, self._partition = draft, partition
        self._keys: Tree = {}
        self._is_closed = False

    def keys(self) -> Tree:
        self._import_users()
        self._import_accounts()
        self._import_qos()
        self._import_state()

        partition = self._partition
        if (reservation := partition.take("ReqResv")).flag():
            self._close(reservation)
        if (submit_hosts := partition.take("AllocNodes")).text.upper() not in ("", "ALL"):
            self._close(submit_hosts)
        if re.fullmatch("[0:-]+", (time := partition.take("MaxTime")).text):
            self._close(time)
        for unknown in list(partition.rest()):
            if unknown.key.lower().startswith(("allow", "deny")):
                self._close(partition.take(unknown.key))
        return self._keys | ({"users": []} if self._is_closed else {})

    def _close(self, setting: Setting, until: str = "you set its users") -> None:
        self._is_closed = True
        why = f"so the queue is closed until {until}"
        self._draft.omit(setting, why, _KIND, self._partition.name)

    def _import_users(self) -> None:
        groups = self._partition.take("AllowGroups")
        if self._partition.take("RootOnly").flag():
            self._keys["users"] = ["root"]
        elif _restricts(groups):
            self._keys["users"] = [f"%{group}" for group in groups.words()]

        own, usual = (
            each.take("DisableRootJobs") for each in (self._partition, self._draft.cluster)
        )
        if (own if own.text else usual).flag():
            self._keys["excluded_users"] = ["root"]

    def _allowed_and_denied(self, what: str) -> tuple[Setting, bool] | None:
        """Returns the list that counts, and whether it allows. Slurm ignores Deny beside Allow."""
        allowed, denied = (self._partition.take(f"{verb}{what}") for verb in ("Allow", "Deny"))
        if _restricts(allowed):
            return allowed, True
        return (denied, False) if denied.text else None

    def _import_accounts(self) -> None:
        if (found := self._allowed_and_denied("Accounts")) is None:
            return
        (setting, allows), draft = found, self._draft
        names = [setting._replace(text=each).read(checked_name) for each in setting.lower_words()]
        known = draft.dump.accounts if draft.dump else {}
        family = (each.name for name in names if name in known for each in known[name].walk())
        below = [name for name in dict.fromkeys(family) if name not in names]

        # Only later releases of Slurm extend these lists to subaccounts. Take the stricter reading.
        self._keys["projects"] = names if allows else [f"!{name}" for name in (*names, *below)]
        if below:
            how = f"the subaccounts {', '.join(below)} may not use the queue"
            draft.differs(setting, how, _KIND, self._partition.name)
        if draft.dump is None and draft.enforces_associations:
            self._close(setting, _NEEDS_DUMP)  # Otherwise anybody could name any account.

    def _import_qos(self) -> None:
        """Rota has no QOS, so this admits the users who have one that the partition accepts."""
        if (found := self._allowed_and_denied("Qos")) is None:
            return
        (setting, allows), dump = found, self._draft.dump
        listed = set(setting.lower_words())
        if dump is None:
            if (_DEFAULT_QOS in listed) == allows:
                why = f'it accepts the QOS "{_DEFAULT_QOS}", which users have by default'
                self._draft.omit(setting, why, _KIND, self._partition.name)
            else:
                self._close(setting, _NEEDS_DUMP)
            return

        usable = {
            user: held & listed if allows else held - listed
            for user, held in _qos_by_user(dump).items()
        }
        if others := [user for user, held in usable.items() if not held]:
            if "users" in self._keys:
                self._keys["excluded_users"] = [*self._keys.get("excluded_users", ()), *others]
            else:
                self._keys["users"] = [user for user, held in usable.items() if held]
        how = "the queue admits the users who have such a QOS, whatever --qos they give"
        self._draft.differs(setting, how, _KIND, self._partition.name)

    def _import_state(self) -> None:
        state, name = self._partition.take("State"), self._partition.name
        if state.text.upper() == "DOWN":
            self._draft.section("calendars")["down"] = {"week": ["mon-sun off"]}
            self._keys["calendar"] = "down"
            self._draft.differs(state, "jobs wait until you remove its calendar", _KIND, name)
        elif state.text.upper() in ("DRAIN", "INACTIVE"):
            self._is_closed = True
            self._draft.differs(state, "the queue is closed until you set its users", _KIND, name)
        elif state.text.upper() not in ("", "UP"):
            raise state.error("write UP, DOWN, DRAIN or INACTIVE")


def _restricts(allowed: Setting) -> bool:
    return bool(allowed.words()) and allowed.text.upper() != "ALL"


def _qos_by_user(dump: Dump) -> dict[str, set[str]]:
    held: dict[str, set[str]] = {}
    for account, user in dump.associations():
        held.setdefault(user.name, set()).update(_qos_of(account, user))
    return held


def _qos_of(account: Account, user: Record) -> set[str]:
    """A list replaces the inherited one, unless its names begin with + or -."""
    held = {_DEFAULT_QOS}
    for record in reversed([user, *account.records_above()]):
        words = record.settings["qos"].lower_words() if "qos" in record.settings else []
        if words and words[0][0] not in "+-":
            held = set()
        sign = "+"
        for word in words:
            sign = word[0] if word[0] in "+-" else sign
            held = held | {word.lstrip("+")} if sign == "+" else held - {word.lstrip("-")}
    return held
