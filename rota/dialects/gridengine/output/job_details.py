"""Describes one job in full, for `qstat -j`, `qstat -r` and `qsub -verify`."""

import re
import time
from collections.abc import Iterable, Iterator

from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.output import formats
from rota.dialects.gridengine.output.effective_limits import with_granted_limits
from rota.dialects.gridengine.output.formats import GIB, clock_time, rounded_size
from rota.dialects.gridengine.output.qstat_rows import Row
from rota.dialects.gridengine.resource_aliases import RESOURCES
from rota.dialects.gridengine.stored_request import qsub_options
from rota.model.terminal_text import printable


def shown_options(job: Fields) -> Fields:
    """Returns the job's options of `qsub`, with the limits that it was granted, in seconds."""
    given: Fields = qsub_options(job) or _equivalent_options(job)
    request = job["request"]
    given["hard"] = with_granted_limits(
        given.get("hard", {}),
        time=request.get("time_limit"),
        cpu_time=job["cpu_time"],
        memory=request.get("resources", {}).get("memory"),
        slot_memory=request.get("slot_memory"),
        slots=job["cpus"],
    )
    for key in ("hard", "soft"):
        for name, text in given.get(key, {}).items():
            is_time = "time" in RESOURCES.get(name, "")
            if is_time and (seconds := values.parse_seconds(text)) is not None:
                given[key][name] = f"{seconds:.15g}" if seconds < 10**15 else "INFINITY"
    given |= {"name": job["name"], "P": job["project"]}
    return given | {"p": job["priority"], "js": job["job_share"]}


def _equivalent_options(job: Fields) -> Fields:
    """Returns the options that `qsub` would need for a job that was submitted in another way."""
    request = job["request"]
    asked = request.get("resources", {})
    gpus = asked.get("gpus") or int("gpu_memory" in asked)
    hard = {"gpu": f"{gpus:g}"} if gpus else {}
    given = {"hard": hard | dict(request.get("wants", ())), "q": [request["queue"]]}
    if "environment" in request:
        given["pe"] = [request["environment"], str(job["cpus"])]
    script, *arguments = job["command"]
    return given | {"wd": job["cwd"], "script": script, "args": arguments, "user": job["user"]}


def job_context(given: Fields) -> dict[str, str | None]:
    """Applies the job's `-sc` (set), `-ac` (add) and `-dc` (delete) options in order."""
    context: dict[str, str | None] = {}
    for action, entries in given.get("context", ()):
        for key in list(context) if action == "sc" else entries:
            context.pop(key, None)
        if action != "dc":
            context |= entries
    return context


def task_usage(task: Fields) -> dict[str, float]:
    """`cpu` is in seconds, `mem` in GiB-seconds, `io` in GiB, and the other two in bytes."""
    usage = task["usage"]
    return {
        "cpu": usage.get("user_cpu", 0) + usage.get("system_cpu", 0),
        "mem": usage.get("rss_seconds", 0) / GIB,
        "io": (usage.get("read_bytes", 0) + usage.get("written_bytes", 0)) / GIB,
        "vmem": task["vmem"],
        "maxvmem": usage.get("max_vmem", 0),
    }


def describe_unsubmitted(given: Fields) -> str:
    """Describes a job that has not been submitted, for `qsub -verify`."""
    return _labelled([("job_number", "unassigned"), *_option_fields(given, {})])


def describe_job(job: Fields, reasons: list[str]) -> str:
    fields = [
        ("job_number", job["id"]),
        ("exec_file", f"job_scripts/{job['id']}"),
        ("submission_time", time.ctime(job["submitted_at"])),
        *_option_fields(shown_options(job), job),
    ]
    lines = ["=" * 62, _labelled(fields)]
    for task in job["running"]:
        usage = task_usage(task)
        lines.append(
            f"usage {task['task'] or 1:>9}:{' ' * 12}cpu={clock_time(usage['cpu'])}, "
            f"mem={usage['mem']:.5f} GB s, io={usage['io']:.5f} GB, "
            f"vmem={rounded_size(usage['vmem'])}, maxvmem={rounded_size(usage['maxvmem'])}"
        )
    for state, first, _, _ in job["queued"]:
        if state == "error":
            error = f"{formats.timestamp(job['failed_at'])}: error: {error_reason(job)}"
            lines.append(f"error reason {max(first, 1):>10}:      {error}")
    if reasons:
        lines.append(f"{'scheduling info:':<28}" + f"\n{' ' * 28}".join(map(printable, reasons)))
    return "\n".join(lines)


def error_reason(job: Fields) -> str:
    """Rewords the errors for which Grid Engine has a message of its own."""
    cannot_open = r"^cannot open the (output|input) (.*): "
    message = re.sub(cannot_open, r"""can't open \1 file "\2": """, job["message"] or "")
    return printable(re.sub(r"^cannot enter the folder ", "can't chdir to ", message))


def _option_fields(given: Fields, job: Fields) -> Iterator[tuple[str, object]]:
    """Yields each label with its value. For `qsub -verify`, `job` is empty."""

    def joined(key: str) -> str:
        return ",".join(given.get(key, ()))

    def paths(key: str) -> str:
        entries = given[key].split(",") if key in given else []
        return ",".join(f"NONE:{'' if ':' in each else 'NONE:'}{each}" for each in entries)

    def ids(key: str) -> str:
        return ",".join(map(str, job.get(key, ())))

    submitter = given.get("submitter", {})
    yield "deadline", given.get("dl") and time.ctime(given["dl"])
    yield "owner", (job or given)["user"]
    yield "uid", str(given.get("uid", ""))
    yield "group", formats.group_name(given.get("gid"))
    yield "gid", str(given.get("gid", ""))
    for key, value in submitter.items():
        yield f"sge_o_{key.replace('logname', 'log_name')}", value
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
    yield "restart", "r" in given and ("y" if given["r"] else "n")
    yield "shell_list", given.get("S") and f"NONE:{given['S']}"
    yield "env_list", _assigned(given.get("v", {}))
    yield "job_args", joined("args")
    yield "script_file", given.get("script")
    yield "parallel environment", "pe" in given and "{} range: {}".format(*given["pe"])
    yield "jid_predecessor_list (req)", joined("hold_jid")
    yield "jid_predecessor_list", ids("predecessors")
    yield "jid_successor_list", ids("successors")
    yield "ja_ad_predecessor_list (req)", job and joined("hold_jid_ad")
    yield "ja_ad_predecessor_list", ids("partners")
    yield "project", given.get("P")
    yield "ar_id", given.get("ar")
    tasks = values.format_task_range(given["t"]) if "t" in given else job.get("array")
    yield "job-array tasks", tasks
    yield "maximum concurrency", given.get("tc")
    yield "context", _assigned(job_context(given))
    yield "binding", given.get("binding", "NONE")
    yield "job_type", "binary" if given.get("b") else "NONE"


def _assigned(pairs: dict[str, str | None]) -> str:
    return ",".join(name if value is None else f"{name}={value}" for name, value in pairs.items())


def _labelled(fields: Iterable[tuple[str, object]]) -> str:
    """Formats a line for each field that has a value."""
    width = {"parallel environment": 22}
    return "\n".join(
        printable(f"{key + ':':<{width.get(key, 27)}} {value}") for key, value in fields if value
    )


def request_lines(row: Row) -> Iterator[str]:
    """Yields the lines that `qstat -r` prints under a row."""
    job, given = row.job, shown_options(row.job)
    parallel = " ".join(given.get("pe", ()))
    fields = {
        "Full jobname": [job["name"]],
        "Master Queue": row.queue,
        "Requested PE": parallel,
        "Granted PE": f"{row.task['environment']} {row.slots}" if parallel and row.task else "",
        "Checkpoint Env.": given.get("ckpt", ""),
        "Hard Resources": [f"{name}={text} (0.000000)" for name, text in given["hard"].items()],
        "Soft Resources": [f"{name}={text}" for name, text in given.get("soft", {}).items()],
        "Hard requested queues": ", ".join(given.get("q", ())),
        "Predecessor Jobs (request)": ", ".join(given.get("hold_jid", ())),
        "Predecessor Jobs": ", ".join(map(str, job["predecessors"])),
        "Binding": [given.get("binding", "NONE")],
    }
    for label, value in fields.items():
        if value != "":  # A list is printed even if it is empty, with a line for each entry.
            entries = value if isinstance(value, list) else [value]
            yield f"       {label + ':':<17} " + f"\n{' ' * 25}".join(map(printable, entries))
