"""What `rota show` adds to a job's line in a listing: how it is launched, and its attempts."""

import os
import sqlite3
from typing import Any

from msgspec.structs import asdict

from rota.model import dialects
from rota.model.cluster.usage import Usage
from rota.model.files.output_names import default_name, output_path, placeholders, result_name
from rota.model.files.ray_output_paths import kept_name
from rota.model.files.staged_paths import shown
from rota.model.jobs import sweeps
from rota.model.jobs.job import After, JobSpec, Target
from rota.model.jobs.kinds import Kinds
from rota.model.jobs.launch import Launch
from rota.model.jobs.states import ENDED, State
from rota.model.views.listings import Selection
from rota.store import row_decoding
from rota.store.queries import job_list

_MOST_ATTEMPTS = 100
_REQUEUED_FROM = (*ENDED, State.ERROR, State.RUNNING, State.SUSPENDED)
_HISTORY = (
    "host", "started_at", "ended_at", "state", "exit_code", "reason", "message", "warning",
    "max_rss",
)  # fmt: skip


def details(database: sqlite3.Connection, target: Target) -> dict[str, Any]:
    """`stdout` and `stderr` are as they were submitted: relative to `cwd`, with placeholders."""
    (found,) = job_list.find(database, Selection([target]))
    spec, request = found.spec, found.spec.request
    launch = row_decoding.read_launch(database, spec.launch)
    stdout = os.fsdecode(launch.stdout or default_name(spec.array is not None))
    fields: dict[str, Any] = {
        "command": [os.fsdecode(word) for word in launch.command],
        "cwd": os.fsdecode(launch.cwd),
        "stdout": stdout,
        "stderr": os.fsdecode(launch.stderr or stdout),
        "result_file": result_name(spec.array is not None)
        if "function" in launch.attachments
        else None,
        "snapshot": launch.snapshot and os.fsdecode(launch.snapshot),
        "kept_files": _kept_files(database, spec, launch),
        "sweep": {name: len(values) for name, values in launch.sweep},
        "parameters": {},
        "start_at": spec.start_at,
        "retries": spec.retries,
        "max_running": spec.max_running,
        "department": spec.department,
        "job_share": spec.job_share,
        "deadline": spec.deadline,
        "gpu_type": spec.request.resources.gpu_type,
        "resources": dict(request.wants),
        "preferred": dict(request.prefers),
        "on_hosts": request.hosts,
        "excluded_hosts": request.excluded_hosts,
        "host_count": request.host_count,
        "pe": request.environment,
        "slots": request.environment and (request.slots, request.most_slots or request.slots),
        "slot_memory": request.slot_memory or None,
        "reservation": request.reservation and str(request.reservation),
        "kinds": _kinds(spec.kinds or Kinds()),
        "limits": asdict(spec.limits),
        "usage": found.progress.usage or Usage(),
        "warning": latest_warning(database, target),
    }
    for kind in After:
        fields[kind.value] = [str(each.target) for each in spec.dependencies if each.kind is kind]

    start, stop = spec.span(target)
    if stop - start == 1:
        values = sweeps.values_of(launch.sweep, start + 1)
        fields["parameters"] = {name: os.fsdecode(value) for name, value in values.items()}
        fields["history"] = _history(database, target.job, start)
    return fields


def _kept_files(database: sqlite3.Connection, spec: JobSpec, launch: Launch) -> str | None:
    """The folder for what a `--ray` job writes in the working folder of its runtime environment."""
    ray, runtime_env = spec.kinds and spec.kinds.ray, launch.attachments.get("runtime_env")
    if (
        not ray
        or not runtime_env
        or b'"working_dir"' not in row_decoding.read_blob(database, runtime_env)
    ):
        return None
    if spec.kinds and spec.kinds.staging and spec.kinds.staging.outputs:
        return None  # the files that --stage-out names come back instead
    return kept_name(is_array=spec.array is not None, is_over_http=ray.makes_log_folder)


def _kinds(kinds: Kinds) -> dict[str, object]:
    """By the names of their options, those that the job has."""
    found: dict[str, object] = {
        "each_host": kinds.each_host,
        "ray": kinds.ray is not None,
        "interactive": kinds.terminal is not None,
        "checkpoint": kinds.checkpoint and kinds.checkpoint.name,
        "defer": kinds.deferral and kinds.deferral.at,
        "container": kinds.container and os.fsdecode(kinds.container.image),
        "java": kinds.java is not None,
        "class_path": kinds.java and list(map(os.fsdecode, kinds.java.class_path)),
        "vm": kinds.vm and kinds.vm.boot,
        "tool": kinds.tool and os.fsdecode(kinds.tool.line),
    }
    if (staging := kinds.staging) is not None:
        found["stage_in"] = [shown(source) for source, _ in staging.inputs]
        found["stage_out"] = [
            shown(name) + (f"={shown(url)}" if url else "") for name, url in staging.outputs
        ]
        found["encrypt"] = list(map(shown, staging.secret))
    return {name: value for name, value in found.items() if value}


def output(
    database: sqlite3.Connection, target: Target, stream: str
) -> tuple[str, str | None, str]:
    """The owner, and the file of the latest attempt with the host that has it."""
    (found,) = job_list.find(database, Selection([target]))
    spec, span = found.spec, found.spec.span(target)
    recorded = database.execute(
        "SELECT attempt, host FROM records WHERE job = ? AND task_index >= ? AND task_index < ? "
        "ORDER BY attempt DESC LIMIT 1",
        (target.job, *span),
    )
    running = ((each.id, each.host) for each in job_list.running(database, target.job, span))
    _, host = max([*recorded, *running], default=(0, None))

    launch = row_decoding.read_launch(database, spec.launch)
    name = (stream == "stderr" and launch.stderr) or launch.stdout
    pattern = os.fsdecode(name or default_name(spec.array is not None))
    if stream == "result_file":
        pattern = result_name(spec.array is not None)
    folder, task = os.fsdecode(launch.cwd), spec.task_id(span[0])
    sweep = sweeps.values_of(launch.sweep, task or 1)
    path = output_path(folder, pattern, placeholders(target.job, task, host or "", sweep))
    staging = spec.kinds and spec.kinds.staging
    return spec.user, staging.host if staging and host else host, path


def scripts(database: sqlite3.Connection, selection: Selection, user: str) -> list[dict[str, Any]]:
    """The scripts and snapshots of a user's selected jobs, each with the specs of its jobs."""
    by_launch: dict[bytes, dict[str, JobSpec]] = {}
    for found in job_list.find(database, selection):
        has_run = any(found.counts[state] for state in _REQUEUED_FROM)
        if found.spec.user == user and has_run:
            by_launch.setdefault(found.spec.launch, {})[str(found.target.job)] = found.spec

    found_scripts: dict[object, dict[str, Any]] = {}
    for name, specs in by_launch.items():
        launch = row_decoding.read_launch(database, name)
        if launch.script is None and launch.snapshot is None:
            continue
        key = _original_path(launch), launch.script, launch.interpreter, launch.snapshot
        if key not in found_scripts:
            found_scripts[key] = {
                "path": os.fsdecode(key[0]),
                "copy": launch.script and row_decoding.read_blob(database, launch.script),
                "interpreter": list(map(os.fsdecode, launch.interpreter)),
                "is_native": launch.origin is None or launch.is_native,
                "snapshot": launch.snapshot and os.fsdecode(launch.snapshot),
                "jobs": {},
            }
        found_scripts[key]["jobs"] |= specs
    return list(found_scripts.values())


def _original_path(launch: Launch) -> bytes:
    """A dialect may keep the path as it was typed, and a snapshot has its own copy."""
    folder = launch.cwd
    if launch.origin is not None:
        folder = dialects.hook(launch.dialect, "stored_options").submit_folder(launch)
    path = os.path.join(folder, launch.command[0])
    if launch.snapshot is not None and path.startswith(launch.snapshot + b"/"):
        return launch.cwd + path.removeprefix(launch.snapshot)
    return path


def latest_warning(database: sqlite3.Connection, target: Target) -> str | None:
    """Of the tasks whose latest attempts were warned of a limit, the first one's warning."""
    (found,) = job_list.find(database, Selection([target]))
    start, stop = found.spec.span(target)
    if not found.progress.was_warned:
        return None
    warned = database.execute(
        "SELECT task, warning, max(attempt) FROM records "  # the other columns are from that row
        "WHERE job = ? AND task_index >= ? AND task_index < ? "
        "GROUP BY task_index HAVING warning IS NOT NULL",
        (target.job, start, stop),
    ).fetchall()
    if not warned:
        return None
    task, warning, _ = warned[0]
    others = f" and {len(warned) - 1:,} more" if len(warned) > 1 else ""
    return str(warning) if stop - start == 1 else f"task {target.job}.{task}{others}: {warning}"


def _history(database: sqlite3.Connection, job: int, index: int) -> list[dict[str, Any]]:
    records = database.execute(
        f"SELECT {', '.join(_HISTORY)}, user_cpu + system_cpu FROM records "
        "WHERE job = ? AND task_index = ? ORDER BY attempt DESC LIMIT ?",
        (job, index, _MOST_ATTEMPTS),
    )
    return [dict(zip((*_HISTORY, "cpu_seconds"), row, strict=True)) for row in records][::-1]
