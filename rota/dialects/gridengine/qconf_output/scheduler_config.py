"""Formats `qconf -ssconf` and `-sconf`. A key that has no counterpart in rota is left out."""

from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.config_name_mapping import RESERVED_USAGE, SLOT_SEARCHES, WEIGHTS
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.qconf_output import layout
from rota.dialects.gridengine.qconf_output.layout import clock, flag, number, pair_list
from rota.dialects.gridengine.qconf_output.settings_lookup import Site

_DEFAULT_OFFSET = 60


def scheduler(site: Site) -> list[str]:
    settings = site.settings
    load, tickets, backfill = settings["load"], settings["tickets"], settings["backfill"]
    parameters = {}
    if backfill["offset"] != _DEFAULT_OFFSET:
        parameters["DURATION_OFFSET"] = number(backfill["offset"])
    if (search := settings["scheduler"]["slot_search"]) != "auto":
        parameters["PE_RANGE_ALG"] = SLOT_SEARCHES[search]

    shown = {
        "algorithm": "default",
        "maxujobs": settings["caps"]["running_per_user"] or 0,
        "queue_sort_method": "load" if load["sort"] == "load" else "seqno",
        "job_load_adjustments": pair_list(site.formatted(load["adjustments"])),
        "load_adjustment_decay_time": clock(load["adjustment_decay"], "{}:{}:{}"),
        "load_formula": (load["formula"] or "-slots").replace("cpus_free", "slots"),
        "params": pair_list(parameters),
        "halftime": number(settings["shares"]["half_life"] / 3600),
        "usage_weight_list": pair_list(_usage_weights(settings["shares"]["usage"])),
        **_weights(settings),
        "share_override_tickets": flag(tickets["divide_override"]),
        "share_functional_shares": flag(tickets["divide_functional"]),
        "policy_hierarchy": tickets["hierarchy"] or "NONE",
        "max_reservation": backfill["reservations"],
        "default_duration": clock(backfill["default_duration"], "{}:{:02}:{:02}"),
    }
    return layout.key_lines(shown, 34)


def _usage_weights(usage: Fields) -> dict[str, str]:
    weights = {"cpu": usage["cpu"] or usage["slots"], "mem": usage["memory"], "io": usage["io"]}
    if usage["slots"] and usage["cpu"]:
        weights["wallclock"] = usage["slots"]
    return {name: f"{weight:f}" for name, weight in weights.items()}


def _weights(settings: Fields) -> dict[str, str]:
    weights = {}
    for name, (*sections, key) in WEIGHTS.items():
        section = settings
        for each in sections:
            section = section[each]
        if section is not None:
            is_count = name.startswith("weight_tickets_")
            weights[name] = number(section[key]) if is_count else f"{section[key]:f}"
    return weights


def cluster(site: Site, host: str) -> list[str]:
    if host != "global":
        if site.find_host(host) is None:
            raise CommandError(f"can't resolve hostname \"{host}\": can't resolve host name")
        raise CommandError(f"configuration {host} not defined")
    settings = site.settings
    access, caps = settings["access"], settings["caps"]
    users, excluded = layout.access_lists(access["users"], access["excluded_users"])
    usage = settings["shares"]["usage"]
    counts_slots_as_cpu = usage["slots"] and not usage["cpu"]
    shown = {
        "execd_spool_dir": site.cluster.home,
        "mailer": settings["jobs"]["mailer"] or "none",
        "prolog": "none",
        "epilog": "none",
        "shell_start_mode": "unix_behavior",
        "login_shells": "none",
        "min_uid": 0,
        "min_gid": 0,
        "user_lists": "none" if users == "NONE" else users,
        "xuser_lists": "none" if excluded == "NONE" else excluded,
        "projects": "none",
        "xprojects": "none",
        "enforce_project": "false",
        "enforce_user": "auto",
        "qmaster_params": "none",
        "execd_params": f"{RESERVED_USAGE}=true" if counts_slots_as_cpu else "none",
        "max_aj_instances": caps["running_per_array"] or 0,
        "max_u_jobs": caps["queued_per_user"] or 0,
        "max_jobs": 0,
        "reprioritize": int(settings["execution"]["reprioritize"]),
        "jsv_url": "none",
    }
    return ["#global:", *layout.key_lines(shown, 29)]
