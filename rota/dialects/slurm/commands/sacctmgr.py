"""`sacctmgr` lists accounts, users and their associations. It changes nothing."""

from rota.client.cluster import Cluster
from rota.dialects.slurm import CLUSTER_NAME, Fields
from rota.dialects.slurm.command_line import CommandLine, split_list
from rota.dialects.slurm.errors import CommandError
from rota.dialects.slurm.output import columns

_OPTIONS = "associations/s help/h immediate/i noheader/n parsable/p parsable2/P quiet/Q readonly/r"
# rota has values for only the first five. Its limits are quotas, which `rota quotas` lists.
_WIDTHS = {
    "Account": 10, "User": 10, "Cluster": 10, "DefaultAccount": 10, "Name": 10, "Partition": 10,
    "QOS": 20, "DefaultQOS": 9, "Description": 20, "Organization": 20,
}  # fmt: skip
_FORMATS = {
    "associations": "Cluster,Account,User,Partition",
    "accounts": "Account",
    "users": "User,DefaultAccount",
    "clusters": "Cluster",
    "qos": "Name",
}
_NAMED_BY = {"accounts": "Account", "users": "User", "clusters": "Cluster", "qos": "Name"}
_HELP = """
It has one subcommand:
  show|list associations|accounts|users|clusters|qos [KEY=VALUE...]
"""


def main(words: list[str]) -> int:
    given = CommandLine(
        "sacctmgr [OPTION...] show ENTITY [KEY=VALUE...]",
        words,
        _OPTIONS,
        tuning="verbose/v",
        refused="json yaml",
    )
    if given.has_answered_help(_HELP):
        return 0
    verb, entity, *conditions = [*given.operands, "", ""]
    if _completed(verb, ["show", "list"]) is None:
        raise CommandError("rota's sacctmgr has only `show`; accounts are projects in rota.yaml")
    if (kind := _completed(entity, list(_FORMATS))) is None:
        raise CommandError(f'rota cannot show "{entity}"; it has {", ".join(_FORMATS)}')

    is_joined, entries = "associations" in given or kind == "associations", []
    filters: dict[str, list[str]] = {}
    for word in filter(None, conditions):
        key, equals, value = word.partition("=")
        column = _completed(key.lower().removesuffix("s"), ["Account", "User", "Cluster", "Name"])
        if not equals and word.lower().startswith("withassoc"):
            is_joined = True
        elif equals and _completed(key, ["format"]):
            entries += split_list(value)
        elif equals and column:
            filters[_NAMED_BY.get(kind, column) if column == "Name" else column] = split_list(value)
        elif not equals and kind in _NAMED_BY and word.lower() != "where":
            filters.setdefault(_NAMED_BY[kind], []).extend(split_list(word))
        elif word.lower() != "where":
            raise CommandError(f"Unknown condition: {word}")

    default = _FORMATS[kind] + ("," + _FORMATS["associations"]) * is_joined
    chosen = columns.choose_columns(entries or dict.fromkeys(split_list(default)), _WIDTHS)
    lines = _lines(Cluster().gateway.query("accounts"), kind, filters, is_joined)
    columns.print_table(given, chosen, ([line.get(k, "") for k, _ in chosen] for line in lines))
    return 0


def _lines(
    accounts: list[Fields], kind: str, filters: dict[str, list[str]], is_joined: bool
) -> list[Fields]:
    if kind == "qos":
        return []
    defaults = {each["user"]: each["project"] or "" for each in accounts if each["is_default"]}
    lines = [
        {"Cluster": CLUSTER_NAME, "Account": each["project"] or "", "User": each["user"]}
        | {"DefaultAccount": defaults.get(each["user"], "")}
        for each in accounts
        if each["project"] or not (is_joined or kind == "accounts")
    ]
    lines = [line for line in lines if all(line.get(key) in it for key, it in filters.items())]
    if is_joined:
        return lines
    own = split_list(_FORMATS[kind])
    distinct = {line[_NAMED_BY[kind]]: {key: line[key] for key in own} for line in lines}
    return [line | {"Name": name} for name, line in sorted(distinct.items())]


def _completed(word: str, names: list[str]) -> str | None:
    return next((name for name in names if word and name.lower().startswith(word.lower())), None)
