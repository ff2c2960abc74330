"""`qconf -sq`: a queue with its values for single hosts, or one instance of it."""

from __future__ import annotations

from rota.dialects.gridengine.errors import Complaint
from rota.dialects.gridengine.qconf_output import layout
from rota.dialects.gridengine.qconf_output.layout import clock, listed, paired
from rota.dialects.gridengine.qconf_output.name_mapping import SCRIPT_VARIABLES
from rota.dialects.gridengine.qconf_output.site_settings import Site, is_plain
from rota.model.errors import Invalid
from rota.model.wildcards import names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.dialects.gridengine.qconf_output.site_settings import Fields

_WIDTH = 22
_LIMITS = ("rt", "cpu", "fsize", "data", "stack", "core", "rss", "vmem")


def queues(site: Site, phrase: str) -> list[str]:
    pattern, at, hosts = phrase.partition("@")
    try:
        found = [name for name in sorted(site.settings["queues"]) if names([pattern], name)]
        places = site.resolved([site.find_host(hosts) or hosts]) if hosts else []
    except Invalid:
        found = places = []
    if at:
        shown = [
            _instance(site, name, host)
            for name in found
            for host in places
            if site.covers(site.settings["queues"][name]["hosts"], host)
        ]
    else:
        shown = [_whole(site, name) for name in found]
    if not shown:
        raise Complaint(f'No cluster queue or queue instance matches the phrase "{phrase}"')
    return [line for each in shown for line in ("", *layout.keyed(each, _WIDTH))][1:]


def _instance(site: Site, name: str, host: str) -> dict[str, str]:
    values = _attributes(site, _terms_on(site, name, host), " ")
    return {"qname": name, "hostname": host, **values}


def _whole(site: Site, name: str) -> dict[str, str]:
    queue = site.settings["queues"][name]
    hosts = site.resolved(queue["hosts"])
    base = {**queue, "values": _values(site, name, [""])}
    if base["slots"] is None:
        counts = [site.hosts[host]["cpus"] for host in hosts if host in site.hosts]
        base["slots"] = max(sorted(set(counts)), key=counts.count, default=0)
    usual = _attributes(site, base)

    # Groups are shown as they are written; then each host that still differs from what they say.
    by_place: dict[str, dict[str, str]] = {}
    keys = [*queue["overrides"], *(key for _, key, _ in _placed_values(site, name) if key)]
    for group in dict.fromkeys(key for key in keys if key[0] == "@" and is_plain(key)):
        given = _given(queue["overrides"].get(group, {}))
        terms = base | given | {"values": _values(site, name, ["", group])}
        by_place[group] = _changes(usual, _attributes(site, terms))
    groups = list(by_place)
    for host in hosts:
        implied = dict(usual)
        for group in site.matching(groups, host):
            implied |= by_place[group]
        terms = _terms_on(site, name, host)
        if terms["slots"] is None:
            terms["slots"] = base["slots"]
        by_place[host] = _changes(implied, _attributes(site, terms))

    for place, changes in by_place.items():
        for key, value in changes.items():
            usual[key] += f",[{place}={value}]"
    return {"qname": name, "hostlist": listed(site.host_list(queue["hosts"])), **usual}


def _changes(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in after.items() if value != before[key]}


def _given(override: Fields) -> Fields:
    return {key: value for key, value in override.items() if value is not None}


def _terms_on(site: Site, name: str, host: str) -> Fields:
    terms = dict(site.settings["queues"][name])
    for key in site.matching(terms["overrides"], host):
        terms |= _given(terms["overrides"][key])
    if terms["slots"] is None and host in site.hosts:
        terms["slots"] = site.hosts[host]["cpus"]
    places = site.matching((key for _, key, _ in _placed_values(site, name) if key), host)
    return terms | {"values": _values(site, name, ["", *places])}


def _placed_values(site: Site, queue: str) -> list[tuple[str, str, str]]:
    """Each resource that the queue has, with the hosts (or "" for all) and the value."""
    return [
        (name, key.partition("@")[2], text)
        for name, resource in site.settings["resources"].items()
        for key, text in resource["queues"].items()
        if names([key.partition("@")[0]], queue)
    ]


def _values(site: Site, queue: str, places: list[str]) -> dict[str, str]:
    placed = _placed_values(site, queue)
    return {name: text for place in places for name, key, text in placed if key == place}


def _attributes(site: Site, terms: Fields, separator: str = ",") -> dict[str, str]:
    """What rota lacks has the value with which Grid Engine behaves as rota does."""
    settings = site.settings
    members = terms["users"]
    if members is None:
        members = settings["access"]["operators"] if terms["subordinates"] else ["*"]
    users, excluded = layout.access_lists(members, terms["excluded_users"])
    known = settings["parallel_environments"]
    environments = terms["parallel_environments"]
    if not all(map(is_plain, environments)):
        environments = [each for each in known if names(environments, each)]
    limits = {f"{side}_{limit}": "INFINITY" for limit in _LIMITS for side in "sh"}
    limits["h_rt"], limits["h_cpu"] = clock(terms["max_time"]), clock(terms["max_cpu_time"])
    limits["h_vmem"] = layout.size(terms["max_memory"])
    return {
        "seq_no": str(terms["sequence"]),
        "load_thresholds": paired(site.spelled(terms["load_thresholds"]), separator),
        "suspend_thresholds": paired(site.spelled(terms["suspend_thresholds"]), separator),
        "nsuspend": str(terms["suspend_count"]),
        "suspend_interval": clock(terms["suspend_interval"]),
        "priority": "0",
        "min_cpu_interval": "00:05:00",
        "processors": "UNDEFINED",
        "qtype": "BATCH INTERACTIVE",
        "ckpt_list": listed(settings["checkpoints"]),
        "pe_list": listed(environments),
        "rerun": "FALSE",
        "slots": str(terms["slots"] or 0),
        "tmpdir": settings["execution"]["scratch"] or "/tmp",
        "shell": "/bin/sh",
        "prolog": _script(terms["prolog"]),
        "epilog": _script(terms["epilog"]),
        "shell_start_mode": "unix_behavior",
        **{f"{step}_method": "NONE" for step in ("starter", "suspend", "resume", "terminate")},
        "notify": clock(settings["jobs"]["kill_grace"]),
        "owner_list": "NONE",
        "user_lists": users,
        "xuser_lists": excluded,
        "subordinate_list": _subordinates(terms),
        "complex_values": paired(site.spelled(terms["values"]), separator),
        "projects": listed(each for each in terms["projects"] if each[0] != "!"),
        "xprojects": listed(each[1:] for each in terms["projects"] if each[0] == "!"),
        "calendar": terms["calendar"] or "NONE",
        "initial_state": "default",
        **limits,
    }


def _script(line: str | None) -> str:
    line = line or "NONE"
    for name, in_shell in SCRIPT_VARIABLES.items():
        line = line.replace(in_shell, f"${name}")
    return line


def _subordinates(terms: Fields) -> str:
    """Grid Engine has one kind or the other in a queue, and rota can have both."""
    whole, by_slot = [], []
    for each in terms["subordinates"]:
        if each["threshold"] is None:
            by_slot.append(f"{each['queue']}:{each['sequence']}:{each['victim'][0]}r")
        else:
            whole.append(each["queue"] + f"={each['threshold']}" * (each["threshold"] != "full"))
    if by_slot:
        slots = terms["subordinate_slots"] or terms["slots"]
        whole.append(f"slots={slots}({', '.join(by_slot)})")
    return listed(whole)
