"""Imports the accounts of a dump as projects and a share tree, with their users and operators."""

from rota.dialects.importing.settings_draft import Tree
from rota.dialects.slurm.importer.dump_parser import Account, Dump
from rota.dialects.slurm.importer.quotas import SUBMIT_LIMITS, inherited_limit, limit_of
from rota.dialects.slurm.importer.records import Record, Setting
from rota.dialects.slurm.importer.settings_builder import Draft
from rota.model.settings.ordering import DEFAULT_LEAF

_PARENT_SHARES = ("parent", "2147483647")  # A dump writes `parent` as this number.
_HARMLESS = {"qos": "normal", "defaultqos": "normal", "priority": "0"}
_REASONS = {
    "qos": "rota has no QOS, and so none of its limits",
    "coordinator": "only operators control other users' jobs",
}


def import_accounts(draft: Draft, dump: Dump) -> None:
    cluster = draft.cluster.take("ClusterName")
    if cluster.text and dump.cluster not in ("", cluster.text.lower()):
        draft.differs(cluster, f'the accounts are those of the cluster "{dump.cluster}"')
    draft.section("shares")["tree"] = _share_nodes(draft, dump.root)
    for account in dump.root.walk():
        members = (user.name for user in account.users if _may_submit(account, user))
        draft.section("projects")[account.name] = {"users": list(dict.fromkeys(members))}

    users = draft.section("users")
    for account, user in dump.associations():
        default = user.take("DefaultAccount").text.lower()
        if default in dump.accounts:
            users[user.name] = {"default_project": default}
        else:
            users.setdefault(user.name, {"default_project": account.name})
    draft.section("access")["operators"] = _operators(draft, dump)
    if draft.enforces_associations:
        draft.section("access")["users"] = list(users)
    else:
        how = "a job's account must still exist, and have the job's user"
        draft.differences.append(f"AccountingStorageEnforce does not have associations ({how})")


def report_rest(draft: Draft, dump: Dump) -> None:
    for account in dump.root.walk():
        owners = [("account", account.name, account.record)]
        owners += [("user", f"{user.name} in {account.name}", user) for user in account.users]
        for kind, name, record in owners:
            record.take("Description", "Organization", "Fairshare", "Share")
            for setting in record.rest(_HARMLESS):
                if setting.text != "-1":
                    owner = record.name if setting.key.lower() == "coordinator" else name
                    draft.omit(setting, _REASONS.get(setting.key.lower(), ""), kind, owner)


def _may_submit(account: Account, user: Record) -> bool:
    """Sites lock an association by allowing it to submit no jobs."""
    records = [user, *account.records_above()]
    in_groups = [limit_of(record.settings.get("grpsubmitjobs")) for record in records]
    return 0 not in (*in_groups, inherited_limit(records, *SUBMIT_LIMITS))


def _operators(draft: Draft, dump: Dump) -> list[str]:
    operators: dict[str, None] = {}
    for _, user in dump.associations():
        level = user.take("AdminLevel")
        if level.text.lower().startswith("admin"):
            operators[user.name] = None
        elif not level.is_unset:
            why = "an operator of rota can change the settings, and so run programs as root"
            draft.omit(level, why, "user", user.name)
    return list(operators)


def _share_nodes(draft: Draft, account: Account) -> Tree:
    """Returns the nodes below an account. Without any, its users share the account's usage."""
    nodes = Tree()
    for child in account.children:
        setting, below = _shares_of(child.record), _share_nodes(draft, child)
        if child.name == DEFAULT_LEAF:
            why = "the share tree reserves this name, so the account's members move up a level"
            draft.omit(setting, why, "account", child.name)
            nodes = below | nodes
        elif setting.text.lower() in _PARENT_SHARES:
            how = "the account stays in the tree, with the sum of its members' shares"
            draft.differs(Setting(setting.key, "parent"), how, "account", child.name)
            total = sum(node["shares"] for node in below.values()) if below else 1
            nodes[child.name] = {"shares": total, "children": below}
        else:
            nodes[child.name] = {"shares": setting.number(), "children": below}

    by_user: dict[str, list[Setting]] = {}
    for user in account.users:
        by_user.setdefault(user.name, []).append(_shares_of(user))
    own = {
        name: [each.number() for each in settings if each.text.lower() not in _PARENT_SHARES]
        for name, settings in by_user.items()
    }
    if not nodes and not any(own.values()) and len(account.lineage) > 1:
        return nodes

    for name, shares in own.items():
        owner = f"{name} in {account.name}"
        if name in nodes or name == DEFAULT_LEAF:
            why = "the share tree has that name already, so the user has 1 share"
            draft.omit(by_user[name][0], why, "user", owner)
            continue
        if not shares:
            draft.differs(Setting("Fairshare", "parent"), "the user has 1 share", "user", owner)
        nodes[name] = {"shares": sum(shares) if shares else 1, "user": True}
    return nodes


def _shares_of(record: Record) -> Setting:
    setting = record.take("Fairshare", "Share")
    return setting._replace(text="1") if setting.text in ("", "-1") else setting
