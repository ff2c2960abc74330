"""Writing XML as Grid Engine does, and qstat's answers in it."""

from __future__ import annotations

import re
import time

from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.output import job_details, queue_instances

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from rota.dialects.gridengine.output.qstat_rows import Row

    Fields = dict[str, Any]
    Element = tuple[str, Any]  # a tag with its attributes; then text, a list of elements, or None

_SCHEMAS = "http://arc.liv.ac.uk/repos/darcs/sge/source/dist/util/resources/schemas"
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"}
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def escaped(text: object) -> str:
    return _ILLEGAL.sub("?", re.sub("[&<>\"']", lambda found: _ENTITIES[found[0]], str(text)))


def document(root: str, schema: str, children: list[Element]) -> str:
    tag = f'{root}  xmlns:xsd="{_SCHEMAS}/{schema}.xsd"' if schema else f"{root} "
    return "\n".join(["<?xml version='1.0'?>", *_lines([(tag, children)], "")])


def _lines(elements: Iterable[Element], indent: str) -> Iterator[str]:
    for tag, content in elements:
        if isinstance(content, list):
            yield f"{indent}<{tag}>"
            yield from _lines(content, indent + "  ")
            yield f"{indent}</{tag.split()[0]}>"
        elif content is not None:
            yield f"{indent}<{tag}>{escaped(content)}</{tag.split()[0]}>"


def listing(rows: list[Row], found: list[Fields] | None, options: dict[str, str]) -> str:
    """With `found`, the running tasks stand under those queue instances."""
    running = [_job(row, row.slots, options) for row in rows if row.task]
    if found is not None:
        running = [_instance(each, options) for each in found]
    waiting = [_job(row, row.slots, options) for row in rows if not row.task]
    return document("job_info", "qstat/qstat", [("queue_info", running), ("job_info", waiting)])


def summaries(totals: list[Fields]) -> str:
    def fields(each: Fields) -> list[Element]:
        return [
            (key, f"{value:.5f}" if isinstance(value, float) else value)
            for key, value in each.items()
        ]

    return document(
        "job_info", "qstat/qstat", [("cluster_queue_summary", fields(each)) for each in totals]
    )


def _instance(each: Fields, options: dict[str, str]) -> Element:
    load = queue_instances.load(each["host_fields"])
    return "Queue-List", [
        ("name", each["name"]),
        ("qtype", queue_instances.kind(each)),
        ("slots_used", each["slots_used"]),
        ("slots_resv", each["slots_reserved"]),
        ("slots_total", each["slots"]),
        ("load_avg", None if load is None else f"{load:.5f}"),
        ("arch", each["host_fields"]["arch"]),
        ("state", each["letters"] or None),
        *(
            (f'resource name="{escaped(name)}" type="{level}"', value)
            for name, level, value in each["values"]
        ),
        *(_job(row, slots, options) for row, slots in each["rows"]),
    ]


def _job(row: Row, slots: int, options: dict[str, str]) -> Element:
    job, parts = row.job, row.parts
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(row.at))
    fields: list[Element] = [
        ("JB_job_number", job["id"]),
        ("JAT_prio", f"{parts['prior']:.5f}"),
        ("JB_name", job["name"]),
        ("JB_owner", job["user"]),
        ("state", row.state),
        ("JAT_start_time" if row.task else "JB_submission_time", moment),
    ]
    if options.keys() & {"pri", "urg"}:
        fields += [
            ("JB_nurg", f"{parts['nurg']:.5f}"),
            ("JB_urg", f"{parts['urgency']:.0f}"),
            ("JB_priority", job["priority"]),
        ]
    if "ext" in options:
        fields += _extended(row)
    fields += [
        ("queue_name", None if row.task and "f" in options else row.queue),
        ("slots", slots),
        ("tasks", row.tasks or None),
    ]
    if "r" in options:
        fields += _requests(row)
    return f'job_list state="{"running" if row.task else "pending"}"', fields


def _extended(row: Row) -> list[Element]:
    job, parts = row.job, row.parts
    amounts = (
        zip(("cpu", "mem", "io"), job_details.used(row.task), (1, 2**30, 2**30), strict=True)
        if row.task
        else ()
    )
    kinds = {
        "otickets": "override_",
        "ftickets": "functional_",
        "stickets": "share_tree_",
        "tickets": "",
    }
    return [
        ("JAT_ntix", f"{parts['ntckts']:.5f}"),
        ("JB_project", job["project"]),
        ("JB_department", job["department"] or "defaultdepartment"),
        *((f"{name}_usage", f"{amount / unit:.5f}") for name, amount, unit in amounts),
        *((tag, f"{parts[f'{kind}tickets']:.0f}") for tag, kind in kinds.items()),
        ("JB_override_tickets", job["override_tickets"]),
        ("JB_jobshare", job["job_share"]),
        ("JAT_share", f"{parts['share']:.5f}"),
    ]


def _requests(row: Row) -> list[Element]:
    given = job_details.given_of(row.job)
    fields: list[Element] = [("full_job_name", row.job["name"])]
    if "pe" in given:
        fields.append((f'requested_pe name="{escaped(given["pe"][0])}"', given["pe"][1]))
        fields += (
            [(f'granted_pe name="{escaped(row.task["environment"])}"', row.slots)]
            if row.task
            else []
        )
    for kind, more in (("hard", ' resource_contribution="0.000000"'), ("soft", "")):
        fields += [
            (f'{kind}_request name="{escaped(name)}"{more}', text)
            for name, text in given.get(kind, {}).items()
        ]
    fields += [("hard_req_queue", queue) for queue in given.get("q", ())]
    fields += [("predecessor_jobs_req", word) for word in given.get("hold_jid", ())]
    fields += [("predecessor_jobs", key) for key in row.job["predecessors"]]
    return [*fields, ("binding", given.get("binding", "NONE"))]


def details(jobs: list[Fields], reasons: dict[int, list[str]]) -> str:
    messages = [
        (
            "element",
            [
                ("MES_job_number_list", [("ulong_sublist", [("ULNG_value", key)])]),
                ("MES_message", text),
            ],
        )
        for key, texts in reasons.items()
        for text in texts
    ]
    children = [
        ("djob_info", [("element", _details(job)) for job in jobs]),
        ("messages", [("element", [("SME_message_list", messages)])]),
    ]
    return document("detailed_job_info", "qstat/detailed_job_info", list(children))


def _details(job: Fields) -> list[Element]:
    given = job_details.given_of(job)

    def each(wrapper: str, tags: str, rows: Iterable[Iterable[object]]) -> list[Element] | None:
        return [(wrapper, list(zip(tags.split(), row, strict=True))) for row in rows] or None

    def paths(key: str) -> list[Element] | None:
        return each("path_list", "PN_path", [[given[key]]] if key in given else ())

    variables = {
        f"__SGE_PREFIX__O_{key.upper()}": value for key, value in given.get("submitter", {}).items()
    }
    tasks = [
        ("ulong_sublist", [
            ("JAT_task_number", task["task"] or 1),
            ("JAT_scaled_usage_list", each("scaled", "UA_name UA_value", _usage(task))),
            ("JAT_start_time", int(task["started_at"])),
        ])
        for task in job["running"]
    ]  # fmt: skip
    tasks += [
        (
            "ulong_sublist",
            [
                ("JAT_task_number", max(first, 1)),
                (
                    "JAT_message_list",
                    each("element", "QIM_message", [[job_details.error_reason(job)]]),
                ),
            ],
        )
        for state, first, _, _ in job["queued"]
        if state == "error"
    ]
    return [
        ("JB_job_number", job["id"]),
        ("JB_ar", given.get("ar", 0)),
        ("JB_submission_time", int(job["submitted_at"])),
        ("JB_owner", job["user"]),
        ("JB_uid", given.get("uid")),
        ("JB_group", job_details.group_name(given.get("gid"))),
        ("JB_gid", given.get("gid")),
        ("JB_account", given.get("A", "sge")),
        ("JB_merge_stderr", str(bool(given.get("j"))).lower()),
        (
            "JB_mail_list",
            each(
                "element",
                "MR_user MR_host",
                (to.partition("@")[::2] for to in given.get("M", [job["user"]])),
            ),
        ),
        ("JB_project", job["project"]),
        ("JB_notify", str(bool(given.get("notify"))).lower()),
        ("JB_job_name", job["name"]),
        ("JB_stdout_path_list", paths("o")),
        ("JB_stderr_path_list", paths("e")),
        ("JB_jobshare", job["job_share"]),
        *(
            (
                f"JB_{kind}_resource_list",
                each("qstat_l_requests", "CE_name CE_stringval", given.get(kind, {}).items()),
            )
            for kind in ("hard", "soft")
        ),
        ("JB_hard_queue_list", each("destin_ident_list", "QR_name", zip(given.get("q", ())))),
        ("JB_shell_list", paths("S")),
        (
            "JB_env_list",
            each("job_sublist", "VA_variable VA_value", (variables | given.get("v", {})).items()),
        ),
        ("JB_job_args", each("element", "ST_name", zip(given.get("args", ())))),
        ("JB_script_file", given.get("script")),
        ("JB_ja_tasks", tasks or None),
        (
            "JB_context",
            each("context_list", "VA_variable VA_value", job_details.context(given).items()),
        ),
        ("JB_cwd", given.get("wd")),
        (
            "JB_jid_predecessor_list",
            each("job_predecessors", "JRE_job_number", zip(job["predecessors"])),
        ),
        ("JB_jid_successor_list", each("ulong_sublist", "JRE_job_number", zip(job["successors"]))),
        ("JB_deadline", int(given.get("dl", 0))),
        ("JB_execution_time", int(given.get("a", 0))),
        ("JB_reserve", str(bool(given.get("R"))).lower()),
        ("JB_priority", job["priority"] + 1024),
        ("JB_pe", given["pe"][0] if "pe" in given else None),
        (
            "JB_pe_range",
            each(
                "ranges",
                "RN_min RN_max RN_step",
                [(*ends, 1) for ends in values.slot_ranges(given["pe"][1])]
                if "pe" in given
                else (),
            ),
        ),
        ("JB_override_tickets", job["override_tickets"]),
        (
            "JB_ja_structure",
            each("task_id_range", "RN_min RN_max RN_step", [given.get("t", (1, 1, 1))]),
        ),
        ("JB_ja_task_concurrency", given.get("tc", 0)),
    ]


def _usage(task: Fields) -> list[tuple[str, str]]:
    cpu, held, io = job_details.used(task)
    amounts = {
        "cpu": cpu,
        "mem": held / 2**30,
        "io": io / 2**30,
        "vmem": task["vmem"],
        "maxvmem": task["usage"].get("max_vmem", 0),
    }
    return [(name, f"{amount:f}") for name, amount in amounts.items()]
