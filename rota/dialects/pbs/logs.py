"""Translates `-o`, `-e` and `-j` into the paths of a job's logs."""

import os
import re

from rota.dialects.headers.new_job import NewJob
from rota.dialects.headers.script_options import Entry
from rota.model.files.output_names import has_task_placeholder

_STREAMS = {"o": "stdout", "e": "stderr"}


def add_logs(job: NewJob) -> None:
    """Logs are relative to the folder of the submission, wherever the job starts."""
    join = job.given.last("j")
    if join is not None and join.value not in ("oe", "eo", "n"):
        raise join.error(f'"{join.value:.200}" is not one of oe, eo and n')
    if (keep := job.given.last("k")) and "d" not in keep.value and keep.value != "n":
        job.given.ignore(keep)

    if "cwd" not in job.native:
        for stream in job.native.keys() & _STREAMS.values():
            job.native[stream] = os.path.join(job.here, os.path.expanduser(job.native[stream]))
    # With `-j eo` the one log has the name of the error file. To rota, it is still the output.
    letters = "oe" if join is None or join.value == "n" else join.value[0]
    if "stdout" in job.native and "e" not in job.given:
        return  # rota's own option takes both streams.
    for stream, letter in zip(_STREAMS.values(), letters, strict=False):
        entry = job.given.last(letter)
        job.set_log(stream, entry, _path(job, letter, entry), is_emptied=True)


def _path(job: NewJob, letter: str, entry: Entry | None) -> str:
    is_torque_array = "t" in job.given
    task = ("-{task}" if is_torque_array else ".{task}") if job.is_array else ""
    default = f"{job.name.replace('/', '_')}.{letter}{{job}}{task}"
    if entry is None:
        return os.path.join(job.here, default)

    text, folder = entry.value, job.here
    if on_host := re.fullmatch(r"[\w.-]+:(.*)", text):
        text, folder = on_host[1], os.path.expanduser("~")
    path = os.path.join(folder, os.path.expanduser(expand_variables(job, text)))
    if path.endswith("/") or os.path.isdir(path):
        return os.path.join(path, default)
    if is_torque_array and not has_task_placeholder(path) and path != os.devnull:
        return path + task
    return path


def expand_variables(job: NewJob, path: str) -> str:
    """Fills in the variables that Torque fills in, and PBS Pro's `^array_index^`."""
    task = "{task}" if job.is_array else ""
    known = job.environment | job.variables | {"PBS_ARRAYID": task, "PBS_ARRAY_INDEX": task}
    known["PBS_JOBID"] = "{job}[{task}]" if job.is_array else "{job}"
    if job.is_array:
        path = path.replace("^array_index^", task)
    return re.sub(
        r"\$(\w+)|\$\{(\w+)\}", lambda found: known.get(found[1] or found[2], found[0]), path
    )
