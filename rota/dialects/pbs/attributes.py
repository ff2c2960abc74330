"""Translates `-W`, which sets a job's dependencies and its rarer attributes."""

import re

from rota.dialects.headers.new_job import NewJob
from rota.dialects.headers.script_options import Entry
from rota.dialects.pbs import values

# rota's option for each type of dependency. Torque has a second name of each type for arrays.
_DEPENDENCIES = {
    "afterok": "after",
    "afterany": "after_any",
    "afternotok": "after_failure",
    "after": "after_start",
    "afterstart": "after_start",
}
_TUNING = ("group_list", "run_count", "tolerate_node_failures", "release_nodes_on_stageout")
_REFUSED = {
    "stagein": "use --stage-in",
    "stageout": "use --stage-out",
    "block": "to wait for the job, submit it with `rota run`",
}


def add_attributes(job: NewJob) -> None:
    for line in job.given.every("W"):
        # A list of dependencies has commas too, so only a comma before NAME= starts an attribute.
        for text in re.split(r",\s*(?=\w+=)", line.value):
            name, _, value = text.partition("=")
            _add_attribute(job, name, line.part(name, value))


def _add_attribute(job: NewJob, name: str, entry: Entry) -> None:
    if name == "depend":
        _add_dependencies(job, entry)
    elif name == "umask":
        job.umask = entry.read(values.umask)
    elif name == "max_run_subjobs":
        job.set("max_running", entry, entry.value)
    elif name == "x" and entry.value.lower() == "naccesspolicy:singlejob":
        job.layout.is_exclusive = True
    elif name in _TUNING:
        job.given.ignore(entry)
    elif (name, entry.value.lower()) not in (("block", "false"), ("sandbox", "home")):
        raise entry.refusal(_REFUSED.get(name, "rota cannot honour it"))


def _add_dependencies(job: NewJob, entry: Entry) -> None:
    for text in entry.value.split(","):
        kind, *jobs = text.strip().split(":")
        if (option := _DEPENDENCIES.get(kind.removesuffix("array"))) is None:
            known = "afterok, afterany, afternotok and after"
            raise entry.refusal(f'rota has no type "{kind:.200}", but only {known}')
        for word in jobs or [""]:
            found = re.fullmatch(r"([0-9]+)(?:\[([0-9]*)\])?(?:\.[A-Za-z][\w.-]*)?", word)
            if found is None:
                raise entry.error(f'"{word:.200}" is not a job id; write it as 12, 12[] or 12[3]')
            job.add_dependency(option, entry, f"{found[1]}.{found[2]}" if found[2] else found[1])
