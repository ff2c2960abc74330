"""Formats the output of `qstat -xml`: listings, queue summaries and job details."""

import time
from collections.abc import Iterable, Iterator

from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.output import job_details, queue_instances
from rota.dialects.gridengine.output.formats import group_name
from rota.dialects.gridengine.output.qstat_rows import Row
from rota.dialects.gridengine.output.xml import Element, document, escape

_TICKETS = {
    "otickets": "override_tickets",
    "ftickets": "functional_tickets",
    "stickets": "share_tree_tickets",
    "tickets": "tickets",
}


def listing(rows: list[Row], instances: list[Fields], options: dict[str, str]) -> str:
    """With `-f`, the running tasks are listed under their queue instances."""
    if "f" in options:
        running = [_instance(each, options) for each in instances]
    else:
        running = [_job(row, row.slots, options) for row in rows if row.task]
    waiting = [_job(row, row.slots, options) for row in rows if not row.task]
    return document("job_info", "qstat/qstat", [("queue_info", running), ("job_info", waiting)])


def summary(totals: list[Fields]) -> str:
    queues = [
        ("cluster_queue_summary", list((each | {"load": _load_text(each["load"])}).items()))
        for each in totals
    ]
    return document("job_info", "qstat/qstat", queues)


def _load_text(load: float | None) -> str | None:
    return None if load is None else f"{load:.5f}"


def _instance(instance: Fields, options: dict[str, str]) -> Element:
    children: list[Element] = [
        ("name", instance["name"]),
        ("qtype", instance["qtype"]),
        ("slots_used", instance["slots_used"]),
        ("slots_resv", instance["slots_reserved"]),
        ("slots_total", instance["slots"]),
        ("load_avg", _load_text(queue_instances.load_average(instance["host_fields"]))),
        ("arch", instance["host_fields"]["arch"]),
        ("state", instance["letters"] or None),
    ]
    for name, level, value in instance["values"]:
        children.append((f'resource name="{escape(name)}" type="{level}"', value))
    return "Queue-List", children + [_job(row, slots, options) for row, slots in instance["rows"]]


def _job(row: Row, slots: int, options: dict[str, str]) -> Element:
    tag = f'job_list state="{"running" if row.task else "pending"}"'
    return tag, list(_job_fields(row, slots, options))


def _job_fields(row: Row, slots: int, options: dict[str, str]) -> Iterator[Element]:
    job, priority = row.job, row.priority
    yield "JB_job_number", job["id"]
    yield "JAT_prio", f"{priority['prior']:.5f}"
    yield "JB_name", job["name"]
    yield "JB_owner", job["user"]
    yield "state", row.state
    since = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(row.since))
    yield "JAT_start_time" if row.task else "JB_submission_time", since
    if "pri" in options or "urg" in options:
        yield "JB_nurg", f"{priority['nurg']:.5f}"
        yield "JB_urg", f"{priority['urgency']:.0f}"
        yield "JB_priority", job["priority"]
    if "ext" in options:
        yield from _extended_fields(row)
    yield "queue_name", None if row.task and "f" in options else row.queue
    yield "slots", slots
    yield "tasks", row.tasks or None
    if "r" in options:
        yield from _request_fields(row)


def _extended_fields(row: Row) -> Iterator[Element]:
    job, priority = row.job, row.priority
    yield "JAT_ntix", f"{priority['ntckts']:.5f}"
    yield "JB_project", job["project"]
    yield "JB_department", job["department"] or "defaultdepartment"
    if row.task:
        usage = job_details.task_usage(row.task)
        yield from ((f"{name}_usage", f"{usage[name]:.5f}") for name in ("cpu", "mem", "io"))
    yield from ((tag, f"{priority[key]:.0f}") for tag, key in _TICKETS.items())
    yield "JB_override_tickets", job["override_tickets"]
    yield "JB_jobshare", job["job_share"]
    yield "JAT_share", f"{priority['share']:.5f}"


def _request_fields(row: Row) -> Iterator[Element]:
    given = job_details.shown_options(row.job)
    yield "full_job_name", row.job["name"]
    if "pe" in given:
        yield f'requested_pe name="{escape(given["pe"][0])}"', given["pe"][1]
        if row.task:
            yield f'granted_pe name="{escape(row.task["environment"])}"', row.slots
    for name, text in given["hard"].items():
        yield f'hard_request name="{escape(name)}" resource_contribution="0.000000"', text
    for name, text in given.get("soft", {}).items():
        yield f'soft_request name="{escape(name)}"', text
    yield from (("hard_req_queue", queue) for queue in given.get("q", ()))
    yield from (("predecessor_jobs_req", word) for word in given.get("hold_jid", ()))
    yield from (("predecessor_jobs", job_id) for job_id in row.job["predecessors"])
    yield "binding", given.get("binding", "NONE")


def unknown_jobs(words: list[str]) -> str:
    return document("unknown_jobs", "", [("ST_name", word) for word in words])


def details(jobs: list[Fields], reasons: dict[int, list[str]]) -> str:
    """Formats `qstat -j`. `reasons` says, by job id, why a job is waiting."""
    messages = [
        (_records("ulong_sublist", "ULNG_value", [[job_id]]), text)
        for job_id, texts in reasons.items()
        for text in texts
    ]
    message_list = _records("element", "MES_job_number_list MES_message", messages) or []
    children: list[Element] = [
        ("djob_info", [("element", list(_detail_fields(job))) for job in jobs]),
        ("messages", [("element", [("SME_message_list", message_list)])]),
    ]
    return document("detailed_job_info", "qstat/detailed_job_info", children)


def _records(wrapper: str, tags: str, rows: Iterable[Iterable[object]]) -> list[Element] | None:
    """Makes a `wrapper` element of each row, with a child for each of the `tags`."""
    return [(wrapper, list(zip(tags.split(), row, strict=True))) for row in rows] or None


def _detail_fields(job: Fields) -> Iterator[Element]:
    given = job_details.shown_options(job)

    def path(key: str) -> list[Element] | None:
        return _records("path_list", "PN_path", [[given[key]]] if key in given else ())

    def boolean(key: str) -> str:
        return "true" if given.get(key) else "false"

    submitter = given.get("submitter", {})
    variables = {f"__SGE_PREFIX__O_{key.upper()}": value for key, value in submitter.items()}
    variables |= given.get("v", {})
    addresses = [address.partition("@")[::2] for address in given.get("M", [job["user"]])]
    context = job_details.job_context(given)
    before, after = zip(job["predecessors"]), zip(job["successors"])
    range_tags = "RN_min RN_max RN_step"

    yield "JB_job_number", job["id"]
    yield "JB_ar", given.get("ar", 0)
    yield "JB_submission_time", int(job["submitted_at"])
    yield "JB_owner", job["user"]
    yield "JB_uid", given.get("uid")
    yield "JB_group", group_name(given.get("gid"))
    yield "JB_gid", given.get("gid")
    yield "JB_account", given.get("A", "sge")
    yield "JB_merge_stderr", boolean("j")
    yield "JB_mail_list", _records("element", "MR_user MR_host", addresses)
    yield "JB_project", job["project"]
    yield "JB_notify", boolean("notify")
    yield "JB_job_name", job["name"]
    yield "JB_stdout_path_list", path("o")
    yield "JB_stderr_path_list", path("e")
    yield "JB_jobshare", job["job_share"]
    for kind in ("hard", "soft"):
        requests = _records("qstat_l_requests", "CE_name CE_stringval", given.get(kind, {}).items())
        yield f"JB_{kind}_resource_list", requests
    yield "JB_hard_queue_list", _records("destin_ident_list", "QR_name", zip(given.get("q", ())))
    yield "JB_shell_list", path("S")
    yield "JB_env_list", _records("job_sublist", "VA_variable VA_value", variables.items())
    yield "JB_job_args", _records("element", "ST_name", zip(given.get("args", ())))
    yield "JB_script_file", given.get("script")
    yield "JB_ja_tasks", [("ulong_sublist", task) for task in _task_fields(job)] or None
    yield "JB_context", _records("context_list", "VA_variable VA_value", context.items())
    yield "JB_cwd", given.get("wd")
    yield "JB_jid_predecessor_list", _records("job_predecessors", "JRE_job_number", before)
    yield "JB_jid_successor_list", _records("ulong_sublist", "JRE_job_number", after)
    yield "JB_deadline", int(given.get("dl", 0))
    yield "JB_execution_time", int(given.get("a", 0))
    yield "JB_reserve", boolean("R")
    yield "JB_priority", job["priority"] + 1024
    if "pe" in given:
        ranges = [(*ends, 1) for ends in values.parse_slot_ranges(given["pe"][1])]
        yield "JB_pe", given["pe"][0]
        yield "JB_pe_range", _records("ranges", range_tags, ranges)
    yield "JB_override_tickets", job["override_tickets"]
    yield "JB_ja_structure", _records("task_id_range", range_tags, [given.get("t", (1, 1, 1))])
    yield "JB_ja_task_concurrency", given.get("tc", 0)


def _task_fields(job: Fields) -> Iterator[list[Element]]:
    """Yields the usage of each running task, and the error of each range of tasks that has one."""
    for task in job["running"]:
        usage = [(name, f"{amount:f}") for name, amount in job_details.task_usage(task).items()]
        yield [
            ("JAT_task_number", task["task"] or 1),
            ("JAT_scaled_usage_list", _records("scaled", "UA_name UA_value", usage)),
            ("JAT_start_time", int(task["started_at"])),
        ]
    for state, first, _, _ in job["queued"]:
        if state == "error":
            message = _records("element", "QIM_message", [[job_details.error_reason(job)]])
            yield [("JAT_task_number", max(first, 1)), ("JAT_message_list", message)]
