"""Works out which files on the submitter's host a staged task may read and write."""

import os

from rota.model.errors import Invalid, Refused
from rota.model.files import output_names
from rota.model.files.output_names import default_name, output_path, placeholders, result_name
from rota.model.files.staged_paths import checkpoint_name, inputs_of_task, scheme_of, stays_inside
from rota.model.jobs.ids import format_id
from rota.model.jobs.job import JobSpec, Target
from rota.model.jobs.launch import Launch
from rota.node.staging.protocol import AllowedPaths


def allowed_paths(
    target: Target, spec: JobSpec, launch: Launch, host: str
) -> tuple[str, AllowedPaths]:
    """Returns the submitter's host, and the paths there that a task on `host` may use."""
    if spec.kinds is None or (staging := spec.kinds.staging) is None:
        raise Refused(f"job {target} stages no files")
    start, stop = spec.span(target)
    if stop - start != 1:
        raise Invalid(f"name one task of job {target.job}")
    job, task, folder = target.job, spec.task_id(start), os.fsdecode(launch.cwd)

    sweep, task_id = launch.values_of_task(task), format_id(job, task)
    values = placeholders(job, task, host, sweep)
    inputs = {
        name: _input(launch, source)
        for source, name in inputs_of_task(staging.inputs, placeholders(job, task, sweep=sweep))
        if not scheme_of(source)
    }

    def path_of(name: str) -> bytes:
        return os.fsencode(output_path(folder, name, values))

    stdout = os.fsdecode(launch.stdout or default_name(task is not None))
    logs = {"stdout": stdout, "stderr": os.fsdecode(launch.stderr or stdout)}
    named_by_rota = set(filter(output_names.is_default_name, logs.values()))
    if "function" in launch.attachments:
        named_by_rota.add(result_name(task is not None))
    if spec.kinds.checkpoint is not None:
        named_by_rota.add(checkpoint_name(task_id).decode())
    paths = AllowedPaths(
        task_id,
        launch.cwd,
        inputs,
        {stream: path_of(name) for stream, name in logs.items()},
        launch.umask,
        staging.encrypt_patterns,
        named_by_rota=tuple(map(path_of, named_by_rota)),
        names_outputs=bool(staging.outputs) and staging.remote is None,
        draft="" if staging.remote is None else f"{task_id}-{host}",
        remote=staging.remote,
        log_folders=tuple(
            os.path.dirname(path_of(name))
            for name in logs.values()
            if output_names.makes_folder(name, values, is_native=launch.is_native)
        ),
    )
    return staging.host, paths


def _input(launch: Launch, path: bytes) -> bytes:
    folder = launch.snapshot if launch.snapshot and stays_inside(path) else launch.cwd
    return os.path.join(folder, path)
