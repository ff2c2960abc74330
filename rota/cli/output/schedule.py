"""Formats the output of `rota why`, `rota reservations` and `rota cycles`."""

import time

from rota.cli.output.tables import host_summary, shorten, state_phrase, table
from rota.client.record import Fields
from rota.model.terminal_text import printable
from rota.model.units import format_duration, format_moment, plural

_PHASES = ("review", "rank", "place", "reserve", "preempt", "commit")
_COUNTS = ("ready", "considered", "started", "sent_ahead", "backfilled", "reserved")


def explanation(why: Fields) -> str:
    if why["id"] is None:
        starts = why["reasons"][0]["code"] == "in_line"
        headline = "the job would start now" if starts else "the job would wait"
    else:
        headline = f"job {why['id']} {state_phrase(why['state'])}"
    return "\n".join([headline, *(f"  {printable(each['message'])}" for each in why["reasons"])])


def reserved_cpus(hosts: dict[str, float]) -> str:
    first, *others = hosts
    more = f" and {plural(len(others), 'more host')}" if others else ""
    return f"{plural(sum(hosts.values()), 'CPU')} in {first}{more}"


def reservation_table(reservations: list[Fields]) -> str:
    rows = (
        (
            each["id"] or "-",
            each["job"] or "-",
            shorten(each["name"], 28) or "-",
            each["user"],
            each["state"],
            format_moment(each["start"]),
            format_duration(max(each["end"] - each["start"], 0)),
            f"{each['cpus_used']}/{each['cpus']}" if each["id"] else str(each["cpus"]),
            host_summary(list(each["hosts"])),
            ", ".join([*each["users"], *(f"not {name}" for name in each["excluded_users"])]),
        )
        for each in reservations
    )
    titles = ">ID", ">JOB", "NAME", "USER", "STATE", "START", ">LENGTH", ">CPUS", "WHERE", "OPEN TO"
    return table(titles, rows)


def cycle_table(cycles: list[Fields]) -> str:
    counts = (f">{name.removeprefix('sent_').upper()}" for name in _COUNTS)
    rows = (
        (
            time.strftime("%H:%M:%S", time.localtime(each["at"])),
            *(f"{each[name]:,}" for name in _COUNTS),
            *(f"{1000 * each['seconds'].get(phase, 0):.2f}" for phase in _PHASES),
        )
        for each in cycles
    )
    titles = ("AT", *counts, *(f">{phase.upper()}" for phase in _PHASES))
    return table(titles, rows) + "\n\nThe phases from REVIEW on are in milliseconds."
