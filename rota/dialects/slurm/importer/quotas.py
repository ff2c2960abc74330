"""Imports the limits of associations as quotas.

A `Grp` limit applies to an account together with all that is below it. A `Max` limit is inherited,
and applies to each user of each account separately.
"""

from collections.abc import Iterable, Iterator

from rota.dialects.importing.settings_draft import Tree
from rota.dialects.slurm.importer.dump_parser import Account, Dump
from rota.dialects.slurm.importer.records import Record, Setting, amount
from rota.dialects.slurm.importer.settings_builder import Draft
from rota.dialects.slurm.options import values
from rota.dialects.slurm.options.resources import resource_name

SUBMIT_LIMITS = ("maxsubmitjobs", "maxsubmit")

_MEASURES = {"cpu": "cpus", "gres/gpu": "gpus"}


def import_quotas(draft: Draft, dump: Dump) -> None:
    quotas: list[Tree] = []
    for account in dump.root.walk():
        if limit := _group_limit(draft, account.record, "account", account.name):
            projects = [] if account is dump.root else [each.name for each in account.walk()]
            quotas.append({"name": f"account {account.name}", "projects": projects, "limit": limit})
    if rules := [rule for each in dump.root.walk() for rule in _user_rules(draft, each)]:
        quotas.append({"name": "associations", "rules": rules})
    for quota in quotas:
        draft.add_quota(quota | {"enabled": draft.enforces_limits})
    if quotas and not draft.enforces_limits:
        how = "so the quotas have enabled: false"
        draft.differences.append(f"AccountingStorageEnforce does not have limits ({how})")

    if rules := [rule for each in dump.root.walk() for rule in _partition_rules(draft, each)]:
        draft.add_quota({"name": "partitions of users", "rules": rules})
    _import_submit_limits(draft, dump)


def limit_of(setting: Setting | None) -> int | None:
    """A limit of -1 is one that was cleared."""
    if setting is None or setting.is_unset or setting.text == "-1":
        return None
    return setting.number()


def inherited_limit(records: Iterable[Record], *keys: str) -> int | None:
    limits = (limit_of(record.settings.get(key)) for record in records for key in keys)
    return next((limit for limit in limits if limit is not None), None)


def _group_limit(draft: Draft, record: Record, kind: str, name: str) -> Tree:
    limit = {"tasks": limit_of(record.take("GrpJobs")), "cpus": limit_of(record.take("GrpCPUs"))}
    limits: Tree = {key: value for key, value in limit.items() if value is not None}
    setting = record.take("GrpTRES")
    for word in setting.words():
        theirs, _, text = word.partition("=")
        one = setting._replace(text=word)
        if text == "-1":
            continue
        if theirs.lower() == "mem":
            limits["memory"] = f"{one.read(lambda word: _megabytes(word.partition('=')[2]))}M"
        elif measure := _MEASURES.get(theirs.lower()) or _consumable(draft, theirs):
            limits[measure] = one.read(lambda word: amount(word.partition("=")[2]))
        else:
            draft.omit(one, "", kind, name)
    return limits


def _megabytes(text: str) -> int:
    number, point, rest = text.partition(".")
    if point and rest[:-1].isdecimal():  # such as 1.50T
        return values.megabytes(number + rest) // int(10 ** (len(rest) - 1))
    return values.megabytes(text)


def _consumable(draft: Draft, tres: str) -> str | None:
    kind, _, name = tres.partition("/")
    for ours, resource in draft.section("resources").items():
        is_named = resource_name(name) in (ours, *resource.get("aliases", ()))
        if kind.lower() in ("gres", "license") and is_named and resource.get("consumable"):
            return ours
    return None


def _user_rules(draft: Draft, account: Account) -> Iterator[Tree]:
    """Yields the most specific rules first, since only the first one that matches applies."""
    account.record.take("MaxJobs")
    usual = inherited_limit(account.records_above(), "maxjobs")
    for user in sorted(account.users, key=lambda user: not user.take("Partition").text):
        owner, partition = f"{user.name} in {account.name}", user.take("Partition").text
        limit, own = _group_limit(draft, user, "user", owner), limit_of(user.take("MaxJobs"))
        has_own_rule = limit or own is not None or (partition and usual is not None)
        if (most := usual if own is None else own) is not None:
            limit["tasks"] = min(most, limit.get("tasks", most))
        if has_own_rule:
            alike = [name for name in draft.section("queues") if name.lower() == partition.lower()]
            queues = (alike or [partition]) if partition else []
            yield {
                "users": [user.name],
                "projects": [account.name],
                "queues": queues,
                "limit": limit,
            }
    if account.users and usual is not None:
        limit = {"tasks": usual}
        yield {"users": ["*"], "projects": [account.name], "each": ["users"], "limit": limit}


def _partition_rules(draft: Draft, account: Account) -> Iterator[Tree]:
    """If all of a user's associations name a partition, the user may run in no other."""
    partitions: dict[str, set[str]] = {}
    for user in account.users:
        partitions.setdefault(user.name, set()).add(user.take("Partition").text.lower())
    for name, own in partitions.items():
        others = [queue for queue in draft.section("queues") if queue.lower() not in own]
        if "" not in own and others and draft.enforces_associations:
            limit = {"tasks": 0}
            yield {"users": [name], "projects": [account.name], "queues": others, "limit": limit}


def _import_submit_limits(draft: Draft, dump: Dump) -> None:
    """rota has one cap for all users. A limit of 0 has already kept users out of their project."""
    records = [each.record for each in dump.root.walk()] + [user for _, user in dump.associations()]
    for record in records:
        for key in (*SUBMIT_LIMITS, "grpsubmitjobs"):
            if limit_of(record.settings.get(key)) == 0:
                record.take(key)

    limits = {
        inherited_limit([user, *account.records_above()], *SUBMIT_LIMITS)
        for account, user in dump.associations()
    } - {0}
    if len(limits) == 1 and (most := limits.pop()) and draft.enforces_limits:
        for record in records:
            record.take(*SUBMIT_LIMITS)
        draft.section("caps")["queued_per_user"] = most
        how = "it counts a user's jobs in all accounts together, and an array as one job"
        draft.differs(Setting("MaxSubmitJobs", str(most)), how)
