"""`sshare` lists the share tree: each account's and user's shares, usage and fair-share factor."""

from collections.abc import Iterator

from rota.client.cluster import Cluster
from rota.dialects.caller import user_on_cluster
from rota.dialects.slurm import CLUSTER_NAME, Fields
from rota.dialects.slurm.command_line import CommandLine, split_list
from rota.dialects.slurm.output import columns

_OPTIONS = """
    accounts/A= all/a clusters/M= format/o= helpformat/e long/l noheader/n parsable/p parsable2/P
    user/u= Users/U
"""
_WIDTHS = {
    "Account": -20, "Cluster": 10, "EffectvUsage": 13, "FairShare": 10, "GrpTRESMins": 30,
    "GrpTRESRaw": 30, "ID": 6, "LevelFS": 10, "NormShares": 11, "NormUsage": 11, "Partition": 12,
    "RawShares": 10, "RawUsage": 11, "TRESRunMins": 30, "User": 10,
}  # fmt: skip
_FORMAT = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_LONG_FORMAT = """
    Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,
    TRESRunMins
"""


def main(words: list[str]) -> int:
    given = CommandLine(
        "sshare [OPTION...]",
        words,
        f"{_OPTIONS} help/h",
        tuning="partition/m verbose/v",
        refused="json yaml",
        aliases={"users": "user", "cluster": "clusters"},
    )
    if given.has_answered_help():
        return 0
    given.refuse_operands()
    if "helpformat" in given:
        return columns.print_field_names(_WIDTHS)
    entries = given.values_of("format") or split_list(_LONG_FORMAT if "long" in given else _FORMAT)
    chosen = columns.choose_columns(entries, _WIDTHS)
    gateway = Cluster().gateway
    accounts = gateway.query("accounts")
    lines = _lines(given, accounts, {each["path"]: each for each in gateway.query("shares")})
    rows = ([line.get(name, "") for name, _ in chosen] for line in lines)
    # Tools take each line of `-U -o Account` for an account, so a blank one is left out.
    columns.print_table(given, chosen, filter(lambda row: any(map(str, row)), rows))
    return 0


def _lines(given: CommandLine, accounts: list[Fields], tree: dict[str, Fields]) -> Iterator[Fields]:
    """A user's line has the figures of the leaf that the user's jobs in that account count for."""
    users, projects = given.users() or [user_on_cluster()], given.values_of("accounts")
    members: dict[str, list[Fields]] = {}
    for each in accounts:
        if "all" in given or each["user"] in users:
            members.setdefault(each["project"] or "", []).append(each)
    is_flat = "Users" in given
    if not is_flat and not projects:
        total = sum(each["usage"] for path, each in tree.items() if path.count("/") == 1)
        yield {"Account": "root", "Cluster": CLUSTER_NAME, "RawUsage": round(total)}

    for project, path in _projects(accounts, tree).items():
        if projects and project not in projects:
            continue
        indent = "" if is_flat else " " * (path or "/").count("/")
        if project and not is_flat:
            yield {"Account": indent + project} | _figures(tree.get(path or ""), is_user=False)
        for each in members.get(project, ()):
            name = project if is_flat else f"{indent} {project}" if project else " root"
            line = {"Account": name, "User": each["user"]}
            yield line | _figures(tree.get(each["path"]), is_user=True)


def _projects(accounts: list[Fields], tree: dict[str, Fields]) -> dict[str, str | None]:
    """Returns the path of each project, in the tree's order. "" stands for no project."""
    names, users = {each["project"] for each in accounts}, {each["user"] for each in accounts}
    parents = {path.rpartition("/")[0] for path in tree}
    found: dict[str, str | None] = {"": None}
    for path in tree:
        name = path.rpartition("/")[2]
        if path in parents or (name in names and name not in users):
            found.setdefault(name, path)
    return found | {name: None for name in sorted(filter(None, names)) if name not in found}


def _figures(node: Fields | None, *, is_user: bool) -> Fields:
    """The factor is that of Slurm's classic formula. What has never been used has the highest."""
    if node is None:
        unused = {"RawUsage": 0, "EffectvUsage": "0.000000", "FairShare": "1.000000"}
        return {"Cluster": CLUSTER_NAME} | (unused if is_user else {})
    target, actual = node["target"], node["actual"]
    return {
        "Cluster": CLUSTER_NAME,
        "RawShares": f"{node['shares']:.15g}",
        "NormShares": f"{target:.6f}",
        "RawUsage": round(node["usage"]),
        "NormUsage": f"{actual:.6f}",
        "EffectvUsage": f"{actual:.6f}",
        "FairShare": f"{2 ** (-actual / target) if target else 0:.6f}",
        "LevelFS": f"{target / actual:.6f}" if actual else "inf",
    }
