"""Translates what a job needs: `-n`, `-nnodes`, `-x`, `-m`, `-M`, `-gpu` and `-R`."""

import math
import re

from rota.dialects.headers.layout import replaces_cpus
from rota.dialects.headers.new_job import NewJob
from rota.dialects.headers.script_options import Entry
from rota.dialects.headers.site_resources import resource_type
from rota.dialects.headers.values import count, count_from_zero
from rota.dialects.lsf import values
from rota.dialects.lsf.host_selection import add_selection
from rota.protocol.options.value_types import host_list

_SECTION = re.compile(r"(\w+)\s*\[([^\[\]]*)\]")
_GPU_COUNTS = ("ngpus_physical", "ngpus_excl_p", "ngpus_excl_t", "ngpus_shared", "ngpus")
_SCRATCH_SPACE = ("tmp", "scratch")
_TUNING_USAGE = ("duration", "decay", "swp", "ut", "r15s", "r1m", "r15m", "pg", "io")
_TUNING_FOR_GPUS = ("mps", "aff", "block", "gpack", "gtile", "glink", "nvlink", "gvendor")


def add_resources(job: NewJob) -> None:
    given, layout = job.given, job.layout
    layout.is_exclusive = "x" in given
    if entry := given.last("n"):
        least, *most = (entry.with_value(each).read(count) for each in entry.value.split(",", 1))
        layout.ranks = least
        if most and most != [least]:
            given.note(entry, f"the job gets {least} slots, and never more")
    if entry := given.last("nnodes"):
        layout.hosts, layout.is_exclusive = entry.read(count), True
    if entry := given.last("m"):
        _add_hosts(job, entry)
    if (entry := given.last("M")) and "memory" not in job.native:
        layout.host_memory = entry.read(values.memory)
    if entry := given.last("gpu"):
        _add_gpus(job, entry)

    # The selections come last, since one that only repeats a reservation is left out.
    sections = [section for entry in given.every("R") for section in _sections(entry)]
    for name, section in sorted(sections, key=lambda each: each[0] == "select"):
        if name in _READERS:
            _READERS[name](job, section)
        elif name in ("order", "same", "cu"):
            given.ignore(section)
        else:
            raise section.refusal(f"the sections are {', '.join(_READERS)}, order, same and cu")


def _sections(entry: Entry) -> list[tuple[str, Entry]]:
    """What stands outside every section is a selection."""
    if "{" in entry.value:
        raise entry.refusal("rota has no compound or alternative requirements ({...})")
    sections = _SECTION.findall(entry.value)
    if rest := _SECTION.sub("", entry.value).strip(" \t&,"):
        if "[" in rest or "]" in rest:
            raise entry.error(f'the brackets of "{entry.value:.200}" do not match')
        sections.append(("select", rest))
    return [(name, entry.part(name, text.strip())) for name, text in sections]


def _settings(entry: Entry, separators: str) -> list[tuple[str, Entry]]:
    """Splits a list such as `mem=100:tmp=5`."""
    pairs = (word.partition("=") for word in re.split(separators, entry.value) if word.strip())
    return [(name.strip(), entry.part(name.strip(), value.strip())) for name, _, value in pairs]


def _add_hosts(job: NewJob, entry: Entry) -> None:
    """With `others`, the list only says which hosts the job prefers."""
    names = [re.sub(r"!$|\+[0-9]*$", "", word) for word in entry.value.split()]
    if "others" in names:
        job.given.ignore(entry)
        return
    if names != entry.value.split():
        job.given.note(entry, "the job uses these hosts, but prefers none of them")
    groups = {name.removeprefix("@") for name in job.site["host_groups"]}
    hosts = [f"@{name}" if name in groups else name for name in names]
    job.layout.named_hosts += entry.read(lambda _: host_list(hosts))


def _add_gpus(job: NewJob, entry: Entry) -> None:
    """rota gives a job its GPUs alone, which satisfies every `mode` and `j_exclusive`."""
    layout = job.layout
    layout.host_gpus = 1
    for name, setting in _settings(entry, ":") if entry.value != "-" else ():
        if name == "num":
            number, per = _amount_and_scope(setting, ("host", "task"))
            gpus = number.read(count_from_zero)
            layout.host_gpus, layout.rank_gpus = (0, gpus) if per == "task" else (gpus, 0)
        elif name == "gmodel":  # LSF calls a "Tesla V100-SXM2-32GB" TeslaV100_SXM2_32GB.
            model = re.sub(r"(?i)^(NVIDIA|Tesla|GeForce|Quadro)+", "", setting.value)
            job.set("gpu_type", setting, re.split("[_-]", model)[0])
        elif name == "gmem":
            job.set("gpu_memory", setting, setting.read(values.memory))
        elif name in _TUNING_FOR_GPUS:
            if setting.value != "no":
                job.given.ignore(setting)
        elif name not in ("mode", "j_exclusive"):
            raise setting.refusal("rota chooses GPUs only by num, gmodel and gmem")


def _amount_and_scope(entry: Entry, scopes: tuple[str, ...]) -> tuple[Entry, str]:
    """Splits a value such as `4GB/task`. The first scope is the default."""
    amount, _, scope = entry.value.partition("/")
    if scope and scope not in scopes:
        raise entry.error(f'"/{scope:.200}" is not one of /{", /".join(scopes)}')
    return entry.with_value(amount), scope or scopes[0]


def _add_usage(job: NewJob, entry: Entry) -> None:
    if "||" in entry.value:
        raise entry.refusal("rota has no alternative reservations (||)")
    layout = job.layout
    for name, setting in _settings(entry, "[:,]"):
        amount, per = _amount_and_scope(setting, ("host", "task", "job"))
        if name == "mem":
            size = 0 if "memory" in job.native else amount.read(values.memory)
            layout.host_memory = max(layout.host_memory, size if per == "host" else 0)
            layout.rank_memory = size if per == "task" else layout.rank_memory
            layout.job_memory = size if per == "job" else layout.job_memory
        elif name in _GPU_COUNTS:
            gpus = amount.read(count_from_zero)
            layout.host_gpus, layout.rank_gpus = (0, gpus) if per == "task" else (gpus, 0)
        elif (kind := resource_type(name, job.site)) is not None:
            job.resources.add(
                name, f"{amount.read(values.size)}B" if kind == "size" else amount.value
            )
        elif name in _SCRATCH_SPACE:
            job.resources.add("scratch_free", f"{amount.read(values.size)}B")
        elif name in _TUNING_USAGE:
            job.given.ignore(setting)
        else:
            raise setting.refusal("rota.yaml has no such resource")


def _add_span(job: NewJob, entry: Entry) -> None:
    layout = job.layout
    for name, setting in _settings(entry, "[:,]"):
        if name == "hosts" and setting.value == "1":
            layout.hosts = 1
        elif name == "ptile" and "!" not in setting.value:
            layout.hosts = math.ceil((layout.ranks or 1) / setting.read(count))
        elif name in ("ptile", "block", "stripe", "gtile"):
            job.given.ignore(setting)
        elif (name, setting.value) != ("hosts", "-1"):
            raise setting.error("write span[hosts=1] or span[ptile=N]")


def _add_affinity(job: NewJob, entry: Entry) -> None:
    """Each task gets the cores that it names, but rota does not bind it to them."""
    found = re.match(r"(?:core|thread)\(([0-9]+)[^)]*\)(?:\*([0-9]+))?", entry.value)
    if found is not None:
        cores = math.prod(entry.with_value(each).read(count) for each in found.groups("1"))
        job.layout.ranks, job.layout.rank_cpus = job.layout.ranks or 1, cores
        if "OMP_NUM_THREADS" not in job.environment and not replaces_cpus(job.native):
            job.variables["OMP_NUM_THREADS"] = str(cores)
    job.given.ignore(entry.part("binding", entry.value))


_READERS = {
    "select": add_selection,
    "rusage": _add_usage,
    "span": _add_span,
    "affinity": _add_affinity,
}
