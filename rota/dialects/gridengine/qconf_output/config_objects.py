"""Formats parallel and checkpoint environments, calendars, host groups and quotas for `qconf`."""

import re

from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.config_name_mapping import (
    ALLOCATIONS,
    CHECKPOINT_COMMANDS,
    CHECKPOINT_OCCASIONS,
    QUOTA_FILTERS,
)
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.qconf_output import layout
from rota.dialects.gridengine.qconf_output.layout import key_lines, name_list
from rota.dialects.gridengine.qconf_output.settings_lookup import Site

_MAX_SLOTS = 9999999  # This is Grid Engine's maximum, and stands for no limit.


def environment(site: Site, name: str) -> list[str]:
    if (found := site.settings["parallel_environments"].get(name)) is None:
        raise CommandError(f"{name} is not a parallel environment")
    users, excluded = layout.access_lists(found["users"], found["excluded_users"])
    shown = {
        "pe_name": name,
        "slots": _MAX_SLOTS if found["slots"] is None else found["slots"],
        "user_lists": users,
        "xuser_lists": excluded,
        "start_proc_args": "NONE",
        "stop_proc_args": "NONE",
        "allocation_rule": ALLOCATIONS.get(found["allocation"], found["allocation"]),
        "control_slaves": "FALSE",
        "job_is_first_task": "TRUE",
        "urgency_slots": found["urgency_slots"],
        "accounting_summary": "FALSE",
        "qsort_args": "NONE",
    }
    return key_lines(shown, 19)


def checkpoint(site: Site, name: str) -> list[str]:
    if (found := site.settings["checkpoints"].get(name)) is None:
        raise CommandError(f"{name} is not a checkpointing interface definition")
    commands = {theirs: found[ours] for theirs, ours in CHECKPOINT_COMMANDS.items()}
    letters = [letter for letter, word in CHECKPOINT_OCCASIONS.items() if word in found["when"]]
    if found["interval"]:
        letters.append("m")
    shown = {
        "ckpt_name": name,
        "interface": "application-level" if any(commands.values()) else "userdefined",
        **{key: line or "NONE" for key, line in commands.items()},
        "ckpt_dir": found["folder"] or "NONE",
        "signal": found["signal"] or "NONE",
        "when": name_list(letters, ""),
    }
    return key_lines(shown, 19)


def calendar(site: Site, name: str) -> list[str]:
    if (found := site.settings["calendars"].get(name)) is None:
        raise CommandError(f"{name} is not a calendar")
    entries = {key: name_list(map(_calendar_entry, found[key])) for key in ("year", "week")}
    return key_lines({"calendar_name": name, **entries}, 17)


def _calendar_entry(text: str) -> str:
    """Turns `2030-12-24 8-18 on` into `24.12.2030=8-18=on`."""
    text = re.sub(r"(\d{4})-0?(\d+)-0?(\d+)", r"\3.\2.\1", text).replace("..", "-")
    return "=".join(re.sub(r"\s*,\s*", ",", text).replace("=", " ").split())


def host_group(site: Site, name: str) -> list[str]:
    return [f"group_name {name}", f"hostlist {name_list(site.host_list(_members(site, name)))}"]


def resolved_host_group(site: Site, name: str) -> list[str]:
    return [" ".join(site.resolved(_members(site, name)))]


def _members(site: Site, name: str) -> list[str]:
    if not name.startswith("@") or name[1:] not in site.settings["host_groups"]:
        raise CommandError(f'Host group "{name}" does not exist')
    return list(site.settings["host_groups"][name[1:]])


def quotas_by_name(site: Site) -> dict[str, Fields]:
    numbered = enumerate(site.settings["quotas"], 1)
    return {quota["name"] or str(number): quota for number, quota in numbered}


def quota(site: Site, name: str) -> list[str]:
    if (found := quotas_by_name(site).get(name)) is None:
        raise CommandError("No resource quota set found")
    shown = {"name": name, "description": "NONE", "enabled": layout.flag(found["enabled"])}
    lines = key_lines(shown, 13)
    for rule in found["rules"] or [{**found, "name": None}]:
        lines += key_lines({"limit": _rule(site, rule)}, 13)
    return ["{", *(f"   {line}" for line in lines), "}"]


def _rule(site: Site, rule: Fields) -> str:
    words = ["name", rule["name"]] if rule["name"] else []
    for key, word in QUOTA_FILTERS.items():
        names = ",".join(rule[key])
        counts_each = bool(names) if rule["each"] is True else key in (rule["each"] or ())
        if counts_each:
            words += [word, f"{{{names or '*'}}}"]
        elif names:
            words += [word, names]
    limits = {limit_name(name): text for name, text in site.formatted(rule["limit"]).items()}
    return " ".join([*words, "to", layout.pair_list(limits or {"slots": str(_MAX_SLOTS)})])


def limit_name(measure: str) -> str:
    return "slots" if measure == "cpus" else measure
