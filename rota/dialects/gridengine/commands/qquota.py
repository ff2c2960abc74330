"""`qquota` shows how much of each quota is in use."""

from fnmatch import fnmatchcase

from rota.dialects.caller import user_on_cluster
from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.arguments import read_list_options
from rota.dialects.gridengine.config_name_mapping import QUOTA_FILTERS
from rota.dialects.gridengine.output.xml import with_entities
from rota.dialects.gridengine.qconf_output import layout
from rota.dialects.gridengine.qconf_output.config_objects import limit_name, quotas_by_name
from rota.dialects.gridengine.qconf_output.settings_lookup import Site
from rota.model.wildcards import evaluate_list, list_matches

_Filters = dict[str, list[str]]

_HELP = """\
SGE 8.1.9 (rota)
usage: qquota [options]
  [-help]            print this help
  [-h host_list]     only the rules for these hosts or groups
  [-l name_list]     only the limits on these resources
  [-u user_list]     only the rules for these users, or "*"; by default your own
  [-pe pe_list]      only the rules for these parallel environments
  [-P project_list]  only the rules for these projects
  [-q queue_list]    only the rules for these queues
  [-xml]             print XML"""
_OPTIONS = {
    "-u": "users",
    "-P": "projects",
    "-pe": "parallel_environments",
    "-q": "queues",
    "-h": "hosts",
}
_SCHEMA = (
    "http://arc.liv.ac.uk/repos/darcs/sge/source/source/dist/util/resources/schemas/qquota/"
    "qquota.xsd"
)


def main(words: list[str]) -> int:
    given = {"-u": [user_on_cluster()]} | read_list_options(
        words, (*_OPTIONS, "-l"), ["-xml"], _HELP
    )

    site, counters = Site(), []
    quotas = quotas_by_name(site)
    rows = [row for row in site.cluster.quotas() if row["quota"] in quotas]
    order = {name: position for position, name in enumerate(quotas)}
    rows.sort(key=lambda row: (order[row["quota"]], _position(quotas, row), *row["scope"].values()))
    for row in rows:
        quota = quotas[row["quota"]]
        filters = _filters((quota["rules"] or [quota])[_position(quotas, row)], row["scope"])
        if _is_selected(site, row, filters, given):
            counters.append((row, filters))
    layout.print_lines(_xml(counters) if "-xml" in given else _table(counters))
    return 0


def _position(quotas: Fields, row: Fields) -> int:
    """Returns the position of a counter's rule in its quota."""
    rules = enumerate(quotas[row["quota"]]["rules"])
    return next((at for at, rule in rules if (rule["name"] or str(at + 1)) == row["rule"]), 0)


def _filters(rule: Fields, scope: dict[str, str]) -> _Filters:
    """If a rule counts each user separately, say, its filter shows this counter's user."""
    filters = {}
    for key in QUOTA_FILTERS:
        counted = scope.get(key.removesuffix("s"))
        if counted or rule[key]:
            filters[key] = [counted] if counted else rule[key]
    return filters


def _is_selected(site: Site, row: Fields, filters: _Filters, given: _Filters) -> bool:
    if "-l" in given:
        aliases = site.settings["resources"].get(row["resource"], {}).get("aliases", ())
        asked = {word.partition("=")[0] for word in given["-l"]}
        if not asked & {limit_name(row["resource"]), *aliases}:
            return False
    return all(
        any(_filter_matches(site, key, filters[key], word) for word in given[option])
        for option, key in _OPTIONS.items()
        if option in given and key in filters
    )


def _filter_matches(site: Site, key: str, entries: list[str], word: str) -> bool:
    if any(fnmatchcase(entry, word) for entry in entries):
        return True
    if key == "hosts":
        return any(site.covers(entries, host) for host in site.resolved([word]))
    if key == "users":
        return evaluate_list(entries, lambda member: _is_member(site, word, member))
    return list_matches(entries, word)


def _is_member(site: Site, user: str, member: str) -> bool:
    if member.startswith("@"):
        return any(_is_member(site, user, each) for each in site.settings["groups"][member[1:]])
    if member.startswith("%"):
        import grp
        import pwd

        try:
            group = grp.getgrnam(member[1:])
            return user in group.gr_mem or pwd.getpwnam(user).pw_gid == group.gr_gid
        except KeyError:
            return False
    return member in ("*", user)


def _amount(row: Fields, key: str) -> str:
    if row["type"] == "size":
        return layout.size(row[key])
    return layout.clock(row[key]) if row["type"] == "time" else layout.number(row[key])


def _table(counters: list[tuple[Fields, _Filters]]) -> list[str]:
    lines = ["resource quota rule limit                filter", "-" * 80] if counters else []
    for row, filters in counters:
        rule = f"{row['quota']}/{row['rule']}"
        use = f"{limit_name(row['resource'])}={_amount(row, 'used')}/{_amount(row, 'limit')}"
        scope = " ".join(f"{QUOTA_FILTERS[key]} {','.join(filters[key])}" for key in filters)
        lines.append(f"{rule:<18} {use:<20} {scope or '-'}")
    return lines


def _xml(counters: list[tuple[Fields, _Filters]]) -> list[str]:
    lines = ["<?xml version='1.0'?>", f'<qquota_result xmlns="{_SCHEMA}">']
    for row, filters in counters:
        rule = with_entities(f"{row['quota']}/{row['rule']}")
        lines.append(f" <qquota_rule name='{rule}'>")
        for key, entries in filters.items():
            for entry in entries:
                tag = f"x{QUOTA_FILTERS[key]}" if entry.startswith("!") else QUOTA_FILTERS[key]
                lines.append(f"   <{tag}>{with_entities(entry.removeprefix('!'))}</{tag}>")
        name = with_entities(limit_name(row["resource"]))
        limit, used = _amount(row, "limit"), _amount(row, "used")
        lines.append(f"   <limit resource='{name}' limit='{limit}' value='{used}'/>")
        lines.append(" </qquota_rule>")
    return [*lines, "</qquota_result>"]
