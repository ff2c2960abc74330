"""Queries the details of a job: how it is launched, its attempts, its output files and scripts."""

import os
from collections.abc import Iterator
from sqlite3 import Connection

from msgspec.structs import asdict, astuple

from rota.model import dialects
from rota.model.cluster.usage import Usage
from rota.model.files.output_names import default_name, output_path, placeholders, result_name
from rota.model.files.ray_output_paths import ray_output_folder
from rota.model.files.staged_paths import for_display
from rota.model.jobs.job import DependencyKind, JobSpec, Target
from rota.model.jobs.kinds import Kinds
from rota.model.jobs.launch import Launch
from rota.model.jobs.states import ENDED, State
from rota.model.messages.host_reports import PREEMPTED
from rota.model.units import first_few
from rota.model.views.job_details import (
    EndedAttempt,
    JobDetails,
    LimitsView,
    StoredScript,
    UsageView,
)
from rota.model.views.listings import JobView, Selection
from rota.protocol.options.job_fields import options_of
from rota.store import row_decoding
from rota.store.queries import job_list, needs, steps

_MOST_ATTEMPTS = 100
_REQUEUED_FROM = (*ENDED, State.ERROR, State.RUNNING, State.SUSPENDED)


def details(database: Connection, target: Target, view: JobView) -> JobDetails:
    """Extends a job's row of a listing. The caller adds its priority and its processes."""
    found = job_list.find_one(database, target)
    spec, request, is_array = found.spec, found.spec.request, found.spec.array is not None
    if sum(found.counts) == 1:
        spec, request = found.grown_spec, found.grown_spec.request
    launch = row_decoding.read_launch(database, spec.launch)
    stdout = os.fsdecode(launch.stdout or default_name(is_array))
    slots = request.slots, request.most_slots or request.slots

    def dependencies(kind: DependencyKind) -> list[str]:
        return [str(each.target) for each in spec.dependencies if each.kind is kind]

    advice = needs.advice_on_ended(database, found)
    job = JobDetails(
        **asdict(view),
        command=[os.fsdecode(word) for word in launch.command],
        cwd=os.fsdecode(launch.cwd),
        stdout=stdout,
        stderr=os.fsdecode(launch.stderr or stdout),
        result_file=result_name(is_array) if "function" in launch.attachments else None,
        snapshot=None if launch.snapshot is None else os.fsdecode(launch.snapshot),
        kept_files=_kept_files(database, spec, launch),
        sweep={name: len(values) for name, values in launch.sweep},
        table_columns=[name for name, _ in launch.sweep[: launch.table_columns]],
        parameters={},
        start_at=spec.start_at,
        retries=spec.retries,
        preemptible=request.preemptible,
        preemptions=_preemptions(database, found),
        retry_memory=spec.retry_memory or None,
        retry_time=spec.retry_time or None,
        larger_retries=list(_larger_retries(found)),
        max_running=spec.max_running,
        department=spec.department,
        job_share=spec.job_share,
        deadline=spec.deadline,
        gpu_type=request.resources.gpu_type,
        resources=dict(request.wants),
        preferred=dict(request.prefers),
        on_hosts=request.hosts,
        excluded_hosts=request.excluded_hosts,
        host_count=request.host_count,
        ranks=request.ranks.count if request.ranks else None,
        rank_cpus=request.ranks.cpus if request.ranks else None,
        exclusive=request.whole_hosts,
        comment=spec.comment,
        notify=list(spec.notify),
        pe=request.parallel_environment,
        slots=slots if request.parallel_environment else None,
        slot_memory=request.slot_memory or None,
        reservation=None if request.reservation is None else str(request.reservation),
        kinds=_kinds(spec.kinds or Kinds()),
        limits=LimitsView(*astuple(spec.limits)),
        usage=UsageView(*astuple(found.progress.usage or Usage())),
        warning=latest_warning(database, target),
        suggestion=advice.options if advice else None,
        suggestion_runs=advice.runs if advice else None,
        after=dependencies(DependencyKind.SUCCESS),
        after_any=dependencies(DependencyKind.ANY),
        after_failure=dependencies(DependencyKind.FAILURE),
        after_start=dependencies(DependencyKind.START),
        one_at_a_time=spec.one_at_a_time,
        after_each=dependencies(DependencyKind.EACH),
        after_each_end=dependencies(DependencyKind.EACH_END),
        priority_parts=None,
        families=[],
    )
    start, stop = spec.span(target)
    if stop - start == 1:
        values = launch.values_of_task(start + 1)
        job.parameters = {name: os.fsdecode(value) for name, value in values.items()}
        job.history = _history(database, target.job, start)
        job.steps = steps.of_latest_attempt(database, target.job, start)
    return job


def _preemptions(database: Connection, found: job_list.FoundJob) -> int:
    if not (found.spec.request.preemptible or found.progress.requeued):
        return 0
    query = f"SELECT count(*) {job_list.RECORDS_OF_TASKS} AND reason = '{PREEMPTED}'"
    tasks = found.target.job, *found.spec.span(found.target)
    return int(database.execute(query, tasks).fetchone()[0])


def _larger_retries(found: job_list.FoundJob) -> Iterator[str]:
    span = range(*found.spec.span(found.target))
    for growth, group in found.progress.grown or ():
        indexes = sorted(index for index in group if index in span)
        if indexes and len(span) == 1:
            yield str(growth)
        elif indexes:
            ids = [f"{found.target.job}.{found.spec.task_id(index)}" for index in indexes[:6]]
            yield f"{first_few(ids, 5)} with {growth}"


def _kept_files(database: Connection, spec: JobSpec, launch: Launch) -> str | None:
    """Returns the folder that gets what a `--ray` job writes in its `working_dir`."""
    kinds, runtime_env = spec.kinds, launch.attachments.get("runtime_env")
    if kinds is None or kinds.ray is None or not runtime_env:
        return None
    if b'"working_dir"' not in row_decoding.read_blob(database, runtime_env):
        return None
    if kinds.staging and kinds.staging.outputs:
        return None  # The files that --stage-out names come back instead.
    is_array = spec.array is not None
    return ray_output_folder(is_array=is_array, is_over_http=kinds.ray.makes_log_folder)


def _kinds(kinds: Kinds) -> dict[str, object]:
    """Returns the kinds that a job has, under the names of their options."""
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
        sources = [source for source, _ in staging.inputs]
        if staging.remote is not None:  # Its first input is the whole folder.
            found["remote"], sources = for_display(staging.remote.origin), sources[1:]
        found["stage_in"] = list(map(for_display, sources))
        found["stage_out"] = [
            for_display(name) + (f"={for_display(url)}" if url else "")
            for name, url in staging.outputs
        ]
        found["encrypt"] = list(map(for_display, staging.encrypt_patterns))
    return {name: value for name, value in found.items() if value}


def output(database: Connection, target: Target, stream: str) -> tuple[str, str | None, str]:
    """Returns the job's owner, and the host and path of the latest attempt's output."""
    spec = job_list.find_one(database, target).spec
    span = spec.span(target)
    _, host = job_list.latest_attempt(database, target.job, span)

    launch = row_decoding.read_launch(database, spec.launch)
    name = (stream == "stderr" and launch.stderr) or launch.stdout
    pattern = os.fsdecode(name or default_name(spec.array is not None))
    if stream == "result_file":
        pattern = result_name(spec.array is not None)
    folder, task = os.fsdecode(launch.cwd), spec.task_id(span[0])
    sweep = launch.values_of_task(task)
    path = output_path(folder, pattern, placeholders(target.job, task, host or "", sweep))
    staging = spec.kinds and spec.kinds.staging
    return spec.user, staging.host if staging and host else host, path


def scripts(database: Connection, selection: Selection, user: str) -> list[StoredScript]:
    """Returns the scripts and snapshots of those selected jobs that are the user's and have run."""
    by_launch: dict[bytes, dict[str, JobSpec]] = {}
    for found in job_list.find(database, selection):
        has_run = any(found.counts[state] for state in _REQUEUED_FROM)
        if found.spec.user == user and has_run:
            by_launch.setdefault(found.spec.launch, {})[str(found.target.job)] = found.spec

    stored: dict[object, StoredScript] = {}
    for name, specs in by_launch.items():
        launch = row_decoding.read_launch(database, name)
        remote = next(iter(specs.values())).remote_folder
        if launch.script is None and launch.snapshot is None and remote is None:
            continue
        path = _original_path(launch)
        if remote is not None:
            path = os.path.join(remote.client_path, launch.command[0])
        key = path, launch.script, launch.interpreter, launch.snapshot, remote is not None
        if key not in stored:
            stored[key] = StoredScript(
                path=os.fsdecode(key[0]),
                copy=launch.script and row_decoding.read_blob(database, launch.script),
                interpreter=list(map(os.fsdecode, launch.interpreter)),
                is_native=launch.origin is None or launch.is_native,
                snapshot=None if launch.snapshot is None else os.fsdecode(launch.snapshot),
                is_remote=remote is not None,
                jobs={},
            )
        stored[key].jobs |= {job: options_of(spec) for job, spec in specs.items()}
    return list(stored.values())


def _original_path(launch: Launch) -> bytes:
    """Returns a script's full path at submission, and not that of its copy in a snapshot."""
    folder = launch.cwd
    if launch.origin is not None:  # A dialect may keep the path as it was typed.
        folder = dialects.hook(launch.dialect, "stored_options").submit_folder(launch)
    path = os.path.join(folder, launch.command[0])
    if launch.snapshot is not None and path.startswith(launch.snapshot + b"/"):
        return launch.cwd + path.removeprefix(launch.snapshot)
    return path


def latest_warning(database: Connection, target: Target) -> str | None:
    """Returns the warning of the first task whose latest attempt was warned of a limit."""
    found = job_list.find_one(database, target)
    start, stop = found.spec.span(target)
    if not found.progress.was_warned:
        return None
    warned = database.execute(  # With max(), SQLite takes the other columns from that row.
        f"SELECT task, warning, max(attempt) {job_list.RECORDS_OF_TASKS} "
        "GROUP BY task_index HAVING warning IS NOT NULL",
        (target.job, start, stop),
    ).fetchall()
    if not warned:
        return None
    task, warning, _ = warned[0]
    others = f" and {len(warned) - 1:,} more" if len(warned) > 1 else ""
    return str(warning) if stop - start == 1 else f"task {target.job}.{task}{others}: {warning}"


def _history(database: Connection, job: int, index: int) -> list[EndedAttempt]:
    records = database.execute(
        "SELECT host, started_at, ended_at, state, exit_code, reason, message, warning, max_rss, "
        "user_cpu + system_cpu, nullif(memory, 0), time_limit FROM records "
        "WHERE job = ? AND task_index = ? ORDER BY attempt DESC LIMIT ?",
        (job, index, _MOST_ATTEMPTS),
    )
    return [EndedAttempt(*row) for row in records][::-1]
