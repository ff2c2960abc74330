"""`qstat` lists jobs and queues, or describes some jobs in full."""

import os
import re
from collections.abc import Iterable

from rota.client.cluster import Cluster
from rota.dialects.caller import user_on_cluster
from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.arguments import NO_VALUE, ONE_VALUE, OPTIONAL_VALUE, read_options
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.options.parser import read_option_file, split_words
from rota.dialects.gridengine.options.values import ids_and_names
from rota.dialects.gridengine.output import job_details, job_table, queue_instances
from rota.dialects.gridengine.output.qstat_rows import Row, build_rows
from rota.dialects.gridengine.usage_and_warnings import invalid_option

_OPTIONS = (
    dict.fromkeys(("f", "ext", "urg", "pri", "r", "t", "ne", "ncb", "xml"), NO_VALUE)
    | dict.fromkeys(("g", "s", "u", "explain", *queue_instances.FILTERS), ONE_VALUE)
    | dict.fromkeys(("F", "j"), OPTIONAL_VALUE)
)
_MAX_EXPLAINED_JOBS = 20


def main(words: list[str]) -> int:
    options, others = read_options("qstat", words, _OPTIONS)
    options = read_options("qstat", _default_words(), _OPTIONS)[0] | options
    if "u" in options and "j" not in options:
        users = ",".join([options["u"], *others])
        options["u"], others = users.replace("$user", user_on_cluster()), []
    if "j" in options:
        job_list = ",".join(filter(None, [options["j"], *others]))
        return _describe_jobs(Cluster(), job_list, as_xml="xml" in options)
    if others or set(options.get("g", "")) - set("cdt,"):
        raise invalid_option("qstat", others[0] if others else f"-g {options['g']}")
    if options.keys() & {"F", "explain", "qs"}:
        options["f"] = ""
    return _list(Cluster(), options)


def _default_words() -> list[str]:
    try:
        lines = read_option_file(os.path.expanduser("~/.sge_qstat"))
    except OSError:
        return []
    return [word for line in lines for word in split_words(line)]


def _list(cluster: Cluster, options: dict[str, str]) -> int:
    if "xml" in options:
        from rota.dialects.gridengine.output import qstat_xml

    instances, is_summary = [], "c" in options.get("g", "")
    if is_summary or options.keys() & {"f", *queue_instances.FILTERS}:
        instances = queue_instances.select(cluster, options)
        if not instances and "qs" not in options:
            return 1
    if is_summary:
        totals = queue_instances.totals_by_queue(instances)
        _print([qstat_xml.summary(totals)] if "xml" in options else job_table.summary(totals))
        return 0

    rows = _rows_in_states(cluster, options)
    if options.keys() & queue_instances.FILTERS:
        rows = _rows_in_queues(rows, instances)
    if "f" in options:
        instances = _with_rows_and_values(cluster, instances, rows, options)
    if "xml" in options:
        print(qstat_xml.listing(rows, instances, options))
    elif "f" in options:
        _print(job_table.full_listing(rows, instances, options))
    elif rows:
        _print(job_table.Layout(options).listing(rows))
    return 0


def _rows_in_states(cluster: Cluster, options: dict[str, str]) -> list[Row]:
    text = options.get("s", "a")
    if not set(text) <= set("prszhuodja,"):
        raise invalid_option("qstat", f"-s {text}")
    states = set(re.findall("h[uosdja]?|[^,]", text))
    rows = _fetch_rows(cluster, options, ended=False) if states != {"z"} else []
    if "a" not in states:
        rows = [row for row in rows if any(_is_in_state(row, state) for state in states)]
    if "z" in states:
        for row in _fetch_rows(cluster, options, ended=True):
            row.state = "z"
            rows.append(row)
    return rows


def _fetch_rows(cluster: Cluster, options: dict[str, str], *, ended: bool) -> list[Row]:
    reply = cluster.gateway.query(
        "tasks",
        users=(options.get("u") or user_on_cluster()).split(","),
        bare=options.keys() <= {"g", "s", "u"},
        detailed="r" in options,
        ranked=True,
        sampled="ext" in options,
        ended=ended,
    )
    return build_rows(reply, each_task="d" in options.get("g", ""))


def _is_in_state(row: Row, state: str) -> bool:
    """`state` is one of the states of `-s`. Those that start with `h` are kinds of hold."""
    if not state.startswith("h"):
        if row.task is None:
            return state == "p"
        return state == ("s" if row.task["pauses"] else "r")

    shows_hold = "h" in row.state
    queued = {each for each, *_ in row.job["queued"]} if row.task is None else set()
    if state == "h":
        return shows_hold or "waiting" in queued
    if state == "ha":  # The job waits for its start time.
        return "waiting" in queued and not shows_hold
    if state in ("hj", "hd"):
        return "waiting" in queued and bool(row.job.get("waits_for_jobs"))
    return shows_hold and ("held" in queued or row.task is not None)


def _rows_in_queues(rows: list[Row], instances: list[Fields]) -> list[Row]:
    """Keeps the tasks that run in one of the instances, or that wait for one of their queues."""
    names, queues = {each["name"] for each in instances}, {each["queue"] for each in instances}

    def is_kept(row: Row) -> bool:
        if row.task:
            return any(name in names for name, _ in row.places)
        return not queues.isdisjoint(row.job["queues"])

    return list(filter(is_kept, rows))


def _with_rows_and_values(
    cluster: Cluster, instances: list[Fields], rows: list[Row], options: dict[str, str]
) -> list[Fields]:
    """Adds to each instance the `rows` of its tasks and, for `-F`, its resource `values`."""
    amounts = cluster.resources() if "F" in options else []
    by_instance: dict[str, list[tuple[Row, int]]] = {}
    for row in rows:
        for name, slots in row.places:
            by_instance.setdefault(name, []).append((row, slots))
    for each in instances:
        each["rows"], each["values"] = by_instance.get(each["name"], []), []
        if "F" in options:
            host = each["host_fields"]
            each["values"] = queue_instances.resource_values(host, each, amounts, options["F"])
    return [each for each in instances if each["rows"] or "ne" not in options]


def _describe_jobs(cluster: Cluster, job_list: str, *, as_xml: bool) -> int:
    words = (job_list or "*").split(",")
    words = [word.partition(".")[0] if word[:1].isdigit() else word for word in words]
    ids, names = ids_and_names(words)
    jobs = cluster.gateway.query(
        "tasks", ids=ids, names=names, detailed=True, sampled=True, successors=True
    )["jobs"]
    reasons = {}
    for job in [job for job in jobs if job["queued"]][:_MAX_EXPLAINED_JOBS]:
        why = cluster.gateway.query("why", id=str(job["id"]))["reasons"]
        reasons[job["id"]] = [each["message"] for each in why if each["code"] != "running"]
    if as_xml:
        from rota.dialects.gridengine.output import qstat_xml

        print(qstat_xml.details(jobs, reasons) if jobs else qstat_xml.unknown_jobs(words))
    elif jobs:
        _print(job_details.describe_job(job, reasons.get(job["id"], [])) for job in jobs)
    elif job_list:
        raise CommandError(f"Following jobs do not exist: \n{', '.join(words)}")
    return 0


def _print(lines: Iterable[str]) -> None:
    if text := "\n".join(lines):
        print(text)
