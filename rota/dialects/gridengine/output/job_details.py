"""One job in full: `qstat -j`, `qstat -r` and `qsub -verify`."""

from __future__ import annotations

import json
import re
import time

from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.output.granted_resources import with_limits
from rota.dialects.gridengine.output.qstat_rows import Row, clock, stamp
from rota.dialects.gridengine.output.queue_instances import memory
from rota.dialects.gridengine.standard_names import RESOURCES
from rota.model.terminal_text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Fields = dict[str, Any]
    Pairs = Iterator[tuple[str, object]]

_GIB = 1 << 30


def given_of(job: Fields) -> Fields:
    """Its options as qsub was given them, or would have been, with the limits that it got.

    Times are in seconds.
    """
    given: Fields = json.loads(job["origin"]) if job["origin"] else _as_options(job)
    request = job["request"]
    given["hard"] = with_limits(
        given.get("hard", {}),
        time=request.get("time_limit"),
        cpu_time=job["cpu_time"],
        memory=request.get("resources", {}).get("memory"),
        slot_memory=request.get("slot_memory"),
        slots=job["cpus"],
    )
    for key in ("hard", "soft"):
        for name, text in given.get(key, {}).items():
            if "time" in RESOURCES.get(name, "") and (seconds := values.seconds(text)) is not None:
                given[key][name] = f"{seconds:.15g}" if seconds < 10**15 else "INFINITY"
    return given | {
        "name": job["name"],
        "P": job["project"],
        "p": job["priority"],
        "js": job["job_share"],
    }


def _as_options(job: Fields) -> Fields:
    request = job["request"]
    gpus = request.get("resources", {}).get("gpus")
    hard = {"gpu": f"{gpus:g}"} if gpus else {}
    given = {
        "hard": hard | dict(request.get("wants", ())),
        "q": [request["queue"]],
        "wd": job["cwd"],
    }
    given |= {"script": job["command"][0], "args": job["command"][1:], "user": job["user"]}
    return given | (
        {"pe": [request["environment"], str(job["cpus"])]} if "environment" in request else {}
    )


def context(given: Fields) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for action, entries in given.get("context", ()):
        kept = (
            {}
            if action == "sc"
            else {key: value for key, value in found.items() if key not in entries}
        )
        found = kept if action == "dc" else kept | entries
    return found


def group_name(gid: int | None) -> str:
    import grp

    try:
        return "" if gid is None else grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def used(task: Fields) -> tuple[float, float, float]:
    """CPU seconds, byte-seconds of memory, and bytes of I/O."""
    usage = task["usage"]
    cpu, io = (
        sum(usage.get(key, 0) for key in keys)
        for keys in (("user_cpu", "system_cpu"), ("read_bytes", "written_bytes"))
    )
    return cpu, usage.get("rss_seconds", 0), io


def verification(given: Fields) -> str:
    return _text([("job_number", "unassigned"), *_options(given, {})])


def job_description(job: Fields, reasons: list[str]) -> str:
    start = [
        ("job_number", job["id"]),
        ("exec_file", f"job_scripts/{job['id']}"),
        ("submission_time", time.ctime(job["submitted_at"])),
    ]
    lines = ["=" * 62, _text([*start, *_options(given_of(job), job)])]
    for task in job["running"]:
        cpu, held, io = used(task)
        sizes = (
            f"vmem={memory(task['vmem'], 3)}, maxvmem={memory(task['usage'].get('max_vmem', 0), 3)}"
        )
        lines.append(
            f"usage {task['task'] or 1:>9}:{' ' * 12}cpu={clock(cpu)}, "
            f"mem={held / _GIB:.5f} GB s, io={io / _GIB:.5f} GB, {sizes}"
        )
    for state, first, _, _ in job["queued"]:
        if state == "error":
            lines.append(
                f"error reason {max(first, 1):>10}:      "
                f"{stamp(job['failed_at'])}: error: {error_reason(job)}"
            )
    if reasons:
        lines.append(f"{'scheduling info:':<28}" + f"\n{' ' * 28}".join(map(printable, reasons)))
    return "\n".join(lines)


def error_reason(job: Fields) -> str:
    message = re.sub(
        r"^cannot open the (output|input) (.*): ",
        r"""can't open \1 file "\2": """,
        job["message"] or "",
    )
    return printable(re.sub(r"^cannot enter the folder ", "can't chdir to ", message))


def _options(given: Fields, job: Fields) -> Pairs:
    def joined(key: str) -> str:
        return ",".join(given.get(key, ()))

    def paths(key: str) -> str:
        entries = given[key].split(",") if key in given else []
        return ",".join(f"NONE:{'' if ':' in each else 'NONE:'}{each}" for each in entries)

    def ids(key: str) -> str:
        return ",".join(map(str, job.get(key, ())))

    submitter = given.get("submitter", {})
    yield "deadline", given.get("dl") and time.ctime(given["dl"])
    yield "owner", (job or given)["user"]  # with -verify there is no job
    yield "uid", str(given.get("uid", ""))
    yield "group", group_name(given.get("gid"))
    yield "gid", str(given.get("gid", ""))
    yield from (
        (f"sge_o_{key.replace('logname', 'log_name')}", value) for key, value in submitter.items()
    )
    yield "execution_time", given.get("a") and time.ctime(given["a"])
    yield "account", given.get("A", "sge")
    yield "checkpoint_object", given.get("ckpt")
    yield "cwd", given.get("wd")
    yield "stderr_path_list", paths("e")
    yield "reserve", given.get("R") and "y"
    yield "merge", given.get("j") and "y"
    yield from ((f"{key} resource_list", _assigned(given.get(key, {}))) for key in ("hard", "soft"))
    yield "mail_options", given.get("m")
    yield "mail_list", joined("M") or f"{given['user']}@{submitter.get('host', 'localhost')}"
    yield "notify", "TRUE" if given.get("notify") else "FALSE"
    yield "job_name", given["name"]
    yield "stdout_path_list", paths("o")
    yield "stdin_path_list", paths("i")
    yield "priority", given.get("p")
    yield "jobshare", str(given.get("js", 0))
    yield "hard_queue_list", joined("q")
    yield "soft_queue_list", joined("soft_q")
    yield "restart", "r" in given and "ny"[given["r"]]
    yield "shell_list", given.get("S") and f"NONE:{given['S']}"
    yield "env_list", _assigned(given.get("v", {}))
    yield "job_args", joined("args")
    yield "script_file", given.get("script")
    yield "parallel environment", "pe" in given and "{} range: {}".format(*given["pe"])
    yield "jid_predecessor_list (req)", joined("hold_jid")
    yield "jid_predecessor_list", ids("predecessors")
    yield "jid_successor_list", ids("successors")
    yield "ja_ad_predecessor_list (req)", joined("hold_jid_ad") * bool(job)
    yield "ja_ad_predecessor_list", ids("partners")
    yield "project", given.get("P")
    yield "ar_id", given.get("ar")
    yield "job-array tasks", "{}-{}:{}".format(*given["t"]) if "t" in given else job.get("array")
    yield "maximum concurrency", given.get("tc")
    yield "context", _assigned(context(given))
    yield "binding", given.get("binding", "NONE")
    yield "job_type", "binary" if given.get("b") else "NONE"


def _assigned(pairs: dict[str, str | None]) -> str:
    return ",".join(name if value is None else f"{name}={value}" for name, value in pairs.items())


def _text(pairs: list[tuple[str, Any]]) -> str:
    width = {"parallel environment": 22}
    return "\n".join(
        printable(f"{key + ':':<{width.get(key, 27)}} {value}") for key, value in pairs if value
    )


def requests(row: Row) -> Iterator[str]:
    job, given = row.job, given_of(row.job)
    more = f"\n{' ' * 25}"
    parallel = printable(" ".join(given.get("pe", ())))
    pairs = [
        ("Full jobname", printable(job["name"])),
        ("Master Queue", row.queue or None),
        ("Requested PE", parallel or None),
        (
            "Granted PE",
            (parallel and row.task and f"{row.task['environment']} {row.slots}") or None,
        ),
        ("Checkpoint Env.", printable(given.get("ckpt", "")) or None),
        (
            "Hard Resources",
            more.join(
                printable(f"{name}={text} (0.000000)")
                for name, text in given.get("hard", {}).items()
            ),
        ),
        (
            "Soft Resources",
            more.join(printable(f"{name}={text}") for name, text in given.get("soft", {}).items()),
        ),
        ("Hard requested queues", printable(", ".join(given.get("q", ()))) or None),
        ("Predecessor Jobs (request)", printable(", ".join(given.get("hold_jid", ()))) or None),
        ("Predecessor Jobs", ", ".join(map(str, job["predecessors"])) or None),
        ("Binding", printable(given.get("binding", "NONE"))),
    ]
    return (f"       {key + ':':<17} {value}" for key, value in pairs if value is not None)
