"""qstat."""

from __future__ import annotations

import os
import re

from rota.client.cluster import Cluster
from rota.dialects.gridengine import arguments
from rota.dialects.gridengine.arguments import MAYBE, NONE, ONE
from rota.dialects.gridengine.errors import Complaint
from rota.dialects.gridengine.messages import print_help
from rota.dialects.gridengine.options.parser import option_lines, split
from rota.dialects.gridengine.options.translation import is_number
from rota.dialects.gridengine.output import job_details, job_table, queue_instances
from rota.dialects.gridengine.output.qstat_rows import Row, rows
from rota.protocol.cluster_folder import this_user

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    Fields = dict[str, Any]

_OPTIONS = (
    dict.fromkeys(("f", "ext", "urg", "pri", "r", "t", "ne", "ncb", "xml"), NONE)
    | dict.fromkeys(("g", "s", "u", "q", "qs", "l", "pe", "U", "explain"), ONE)
    | {"F": MAYBE, "j": MAYBE}
)
_ON_QUEUES = ("f", "q", "qs", "l", "pe", "U")
_MOST_EXPLAINED = 20


def main(words: list[str]) -> int:
    options, others = arguments.read("qstat", words, _OPTIONS)
    options = arguments.read("qstat", _own_defaults(), _OPTIONS)[0] | options
    if "u" in options and "j" not in options:
        users = ",".join([options["u"], *others])
        options["u"], others = users.replace("$user", this_user()), []
    if "help" in options:
        return print_help("qstat")
    if "j" in options:
        return _describe(
            Cluster(), ",".join(filter(None, [options["j"], *others])), "xml" in options
        )
    if others or set(options.get("g", "")) - set("cdt,"):
        raise arguments.invalid("qstat", others[0] if others else f"-g {options['g']}")
    if options.keys() & {"F", "explain", "qs"}:
        options["f"] = ""

    cluster, is_summary = Cluster(), "c" in options.get("g", "")
    found = (
        queue_instances.selected(cluster, options)
        if is_summary or options.keys() & _ON_QUEUES
        else None
    )
    if found == [] and "qs" not in options:
        return 1
    if is_summary:
        return _summarize(job_table.summaries(found or []), "xml" in options)

    chosen = _rows(cluster, options, found)
    if "f" in options:
        found = _with_rows(cluster, found or [], chosen, options)
    if "xml" in options:
        from rota.dialects.gridengine.output import xml

        print(xml.listing(chosen, found if "f" in options else None, options))
    elif "f" in options:
        _print(
            job_table.by_queue(found or [], chosen, job_table.Layout(options), "explain" in options)
        )
    elif chosen:
        layout = job_table.Layout(options)
        _print([layout.heading(), *(line for row in chosen for line in layout.lines(row))])
    return 0


def _own_defaults() -> list[str]:
    try:
        lines = option_lines(os.path.expanduser("~/.sge_qstat"))
    except OSError:
        return []
    return [word for line in lines for word in split(line)]


def _rows(cluster: Cluster, options: dict[str, str], found: list[Fields] | None) -> list[Row]:
    states = options.get("s", "a")
    if not set(states) <= set("prszhuodja,"):
        raise arguments.invalid("qstat", f"-s {states}")
    wanted = set(re.findall("h[uosdja]?|[^,]", states))
    chosen = _all_rows(cluster, options, ended=False) if wanted != {"z"} else []
    if "a" not in wanted:
        chosen = [row for row in chosen if any(_is_in(row, each) for each in wanted)]
    for row in _all_rows(cluster, options, ended=True) if "z" in wanted else ():
        row.state = "z"
        chosen.append(row)
    if found is None or not options.keys() & _ON_QUEUES[1:]:
        return chosen

    places, queues = {each["name"] for each in found}, {each["queue"] for each in found}
    return [
        row
        for row in chosen
        if (
            any(name in places for name, _ in row.task["places"])
            if row.task
            else queues.intersection(row.job["queues"])
        )
    ]


def _all_rows(cluster: Cluster, options: dict[str, str], *, ended: bool) -> list[Row]:
    answer = cluster.gateway.ask(
        "tasks",
        users=(options.get("u") or this_user()).split(","),
        bare=options.keys() <= {"g", "s", "u"},
        detailed="r" in options,
        ranked=True,
        sampled="ext" in options,
        ended=ended,
    )
    return rows(answer, each_task="d" in options.get("g", ""))


def _is_in(row: Row, states: str) -> bool:
    if states.startswith("h"):
        waits = {
            "ha": "h" not in row.state,
            "hj": row.job["waits_for_jobs"],
            "hd": row.job["waits_for_jobs"],
        }
        held = {state for state, *_ in row.job["queued"]} if row.task is None else set()
        if states in waits:
            return bool(waits[states]) and "waiting" in held
        return (
            "h" in row.state or "waiting" in held
            if states == "h"
            else "h" in row.state and ("held" in held or row.task is not None)
        )
    kind = "p" if row.task is None else "s" if row.task["pauses"] else "r"
    return kind in states


def _with_rows(
    cluster: Cluster, found: list[Fields], chosen: list[Row], options: dict[str, str]
) -> list[Fields]:
    amounts = cluster.resources() if "F" in options else []
    by_place: dict[str, list[tuple[Row, int]]] = {}
    for row in chosen:
        for name, slots in row.task["places"] if row.task else ():
            by_place.setdefault(name, []).append((row, slots))
    for each in found:
        each["rows"], each["values"] = by_place.get(each["name"], []), []
        if "F" in options:
            each["values"] = queue_instances.resource_values(
                each["host_fields"], each, amounts, options["F"]
            )
    return [each for each in found if each["rows"] or "ne" not in options]


def _summarize(totals: list[Fields], as_xml: bool) -> int:
    from rota.dialects.gridengine.output import xml

    _print([xml.summaries(totals)] if as_xml else job_table.summary_lines(totals))
    return 0


def _describe(cluster: Cluster, text: str, as_xml: bool) -> int:
    words = [
        word.partition(".")[0] if word[:1].isdigit() else word for word in (text or "*").split(",")
    ]
    ids, names = (
        [int(each) for each in words if is_number(each)],
        [each for each in words if not is_number(each)],
    )
    jobs = cluster.gateway.ask(
        "tasks", ids=ids, names=names, detailed=True, sampled=True, successors=True
    )["jobs"]
    waiting = [job["id"] for job in jobs if job["queued"]][:_MOST_EXPLAINED]
    answers = {key: cluster.gateway.ask("why", id=str(key))["reasons"] for key in waiting}
    reasons = {
        key: [each["message"] for each in own if each["code"] != "running"]
        for key, own in answers.items()
    }
    if as_xml:
        from rota.dialects.gridengine.output import xml

        unknown = xml.document("unknown_jobs", "", [("ST_name", word) for word in words])
        print(xml.details(jobs, reasons) if jobs else unknown)
    elif jobs:
        _print(job_details.job_description(job, reasons.get(job["id"], [])) for job in jobs)
    elif text:
        raise Complaint(f"Following jobs do not exist: \n{', '.join(words)}")
    return 0


def _print(lines: Iterable[str]) -> None:
    if text := "\n".join(lines):
        print(text)
