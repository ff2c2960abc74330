"""Formats `qconf -sq`: a queue with its overrides for hosts and groups, or a queue instance."""

from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.config_name_mapping import SCRIPT_VARIABLES
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.qconf_output import layout
from rota.dialects.gridengine.qconf_output.layout import clock, name_list, pair_list
from rota.dialects.gridengine.qconf_output.settings_lookup import Site, is_plain
from rota.model.errors import Invalid
from rota.model.settings.default_queue_access import default_users
from rota.model.wildcards import list_matches

_WIDTH = 22
_LIMITS = ("rt", "cpu", "fsize", "data", "stack", "core", "rss", "vmem")


def queues(site: Site, phrase: str) -> list[str]:
    pattern, at, hosts = phrase.partition("@")
    try:
        found = [name for name in sorted(site.settings["queues"]) if list_matches([pattern], name)]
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
        shown = [_cluster_queue(site, name) for name in found]
    if not shown:
        raise CommandError(f'No cluster queue or queue instance matches the phrase "{phrase}"')
    return [line for each in shown for line in ("", *layout.key_lines(each, _WIDTH))][1:]


def _instance(site: Site, name: str, host: str) -> dict[str, str]:
    values = _attributes(site, _settings_on(site, name, host), " ")
    return {"qname": name, "hostname": host, **values}


def _cluster_queue(site: Site, name: str) -> dict[str, str]:
    queue = site.settings["queues"][name]
    hosts = site.resolved(queue["hosts"])
    base = {**queue, "values": _values(site, name, [""])}
    if base["slots"] is None:  # Each host then has a slot per CPU, so show the commonest count.
        counts = [site.hosts[host]["cpus"] for host in hosts if host in site.hosts]
        base["slots"] = max(sorted(set(counts)), key=counts.count, default=0)
    usual = _attributes(site, base)

    # The overrides for groups come first, and then those for each host that still differs.
    by_place: dict[str, dict[str, str]] = {}
    keys = [*queue["overrides"], *(key for _, key, _ in _placed_values(site, name) if key)]
    for group in dict.fromkeys(key for key in keys if key[0] == "@" and is_plain(key)):
        config = base | _set_keys(queue["overrides"].get(group, {}))
        config["values"] = _values(site, name, ["", group])
        by_place[group] = _changes(usual, _attributes(site, config))
    groups = list(by_place)
    for host in hosts:
        implied = dict(usual)
        for group in site.matching(groups, host):
            implied |= by_place[group]
        config = _settings_on(site, name, host)
        if config["slots"] is None:
            config["slots"] = base["slots"]
        by_place[host] = _changes(implied, _attributes(site, config))

    for place, changes in by_place.items():
        for key, value in changes.items():
            usual[key] += f",[{place}={value}]"
    return {"qname": name, "hostlist": name_list(site.host_list(queue["hosts"])), **usual}


def _changes(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in after.items() if value != before[key]}


def _set_keys(override: Fields) -> Fields:
    return {key: value for key, value in override.items() if value is not None}


def _settings_on(site: Site, name: str, host: str) -> Fields:
    config = dict(site.settings["queues"][name])
    for key in site.matching(config["overrides"], host):
        config |= _set_keys(config["overrides"][key])
    if config["slots"] is None and host in site.hosts:
        config["slots"] = site.hosts[host]["cpus"]
    places = site.matching((key for _, key, _ in _placed_values(site, name) if key), host)
    return config | {"values": _values(site, name, ["", *places])}


def _placed_values(site: Site, queue: str) -> list[tuple[str, str, str]]:
    """Returns each resource that the queue has, with the hosts (or "" for all) and the value."""
    return [
        (name, key.partition("@")[2], text)
        for name, resource in site.settings["resources"].items()
        for key, text in resource["queues"].items()
        if list_matches([key.partition("@")[0]], queue)
    ]


def _values(site: Site, queue: str, places: list[str]) -> dict[str, str]:
    placed = _placed_values(site, queue)
    return {name: text for place in places for name, key, text in placed if key == place}


def _attributes(site: Site, config: Fields, separator: str = ",") -> dict[str, str]:
    """An attribute that rota lacks gets the value with which Grid Engine behaves as rota does."""
    settings = site.settings
    members = config["users"]
    if members is None:
        members = default_users(bool(config["subordinates"]), settings["access"]["operators"])
    users, excluded = layout.access_lists(members, config["excluded_users"])
    known = settings["parallel_environments"]
    environments = config["parallel_environments"]
    if not all(map(is_plain, environments)):
        environments = [each for each in known if list_matches(environments, each)]
    limits = {f"{side}_{limit}": "INFINITY" for limit in _LIMITS for side in "sh"}
    limits["h_rt"], limits["h_cpu"] = clock(config["max_time"]), clock(config["max_cpu_time"])
    limits["h_vmem"] = layout.size(config["max_memory"])
    return {
        "seq_no": str(config["sequence"]),
        "load_thresholds": pair_list(site.formatted(config["load_thresholds"]), separator),
        "suspend_thresholds": pair_list(site.formatted(config["suspend_thresholds"]), separator),
        "nsuspend": str(config["suspend_count"]),
        "suspend_interval": clock(config["suspend_interval"]),
        "priority": "0",
        "min_cpu_interval": "00:05:00",
        "processors": "UNDEFINED",
        "qtype": "BATCH INTERACTIVE",
        "ckpt_list": name_list(settings["checkpoints"]),
        "pe_list": name_list(environments),
        "rerun": "FALSE",
        "slots": str(config["slots"] or 0),
        "tmpdir": settings["execution"]["scratch"] or "/tmp",
        "shell": "/bin/sh",
        "prolog": _script(config["prolog"]),
        "epilog": _script(config["epilog"]),
        "shell_start_mode": "unix_behavior",
        **{f"{step}_method": "NONE" for step in ("starter", "suspend", "resume", "terminate")},
        "notify": clock(settings["jobs"]["kill_grace"]),
        "owner_list": "NONE",
        "user_lists": users,
        "xuser_lists": excluded,
        "subordinate_list": _subordinates(config),
        "complex_values": pair_list(site.formatted(config["values"]), separator),
        "projects": name_list(each for each in config["projects"] if each[0] != "!"),
        "xprojects": name_list(each[1:] for each in config["projects"] if each[0] == "!"),
        "calendar": config["calendar"] or "NONE",
        "initial_state": "default",
        **limits,
    }


def _script(line: str | None) -> str:
    line = line or "NONE"
    for name, in_shell in SCRIPT_VARIABLES.items():
        line = line.replace(in_shell, f"${name}")
    return line


def _subordinates(config: Fields) -> str:
    """Grid Engine suspends either whole queues or single slots. A queue of rota can do both."""
    whole, by_slot = [], []
    for each in config["subordinates"]:
        if each["threshold"] is None:
            by_slot.append(f"{each['queue']}:{each['sequence']}:{each['victim'][0]}r")
        elif each["threshold"] == "full":
            whole.append(each["queue"])
        else:
            whole.append(f"{each['queue']}={each['threshold']}")
    if by_slot:
        slots = config["subordinate_slots"] or config["slots"]
        whole.append(f"slots={slots}({', '.join(by_slot)})")
    return name_list(whole)
