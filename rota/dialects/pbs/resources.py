"""Translates `-l`: Torque's `nodes` and `procs`, PBS Pro's `select` and `place`, and the limits."""

import re

from rota.dialects.headers.layout import MOST_RANK_PROCESSES, replaces_cpus
from rota.dialects.headers.new_job import NewJob
from rota.dialects.headers.script_options import Entry
from rota.dialects.headers.site_resources import resource_type
from rota.dialects.headers.values import count, count_from_zero
from rota.dialects.pbs import values
from rota.protocol.options.value_types import host_list, whole_number

_LIMITS = {"walltime": "time", "cput": "cpu_time"}
_SCRATCH_SPACE = ("file", "ddisk", "jobfs", "scratch", "scratch_local")
# These only tune a job, unless the site has a resource of the same name.
_TUNING = (
    "qos", "nice", "pcput", "soft_walltime", "min_walltime", "software", "storage", "filesystems",
    "other", "pcmem", "partition", "cpuclock", "accelerator", "opsys", "nmatchpolicy",
)  # fmt: skip
_GPU_MODES = ("default", "shared", "exclusive", "exclusive_process", "exclusive_thread", "reseterr")
_PLACES = ("free", "pack", "scatter", "vscatter", "shared", "excl", "exclhost")
_UNEQUAL = "all the hosts of a job get the same CPUs, memory and GPUs, so its parts must be equal"

Resources = dict[str, Entry]  # by name


def add_resources(job: NewJob) -> bool:
    """Returns whether the job asks to start in the folder of its submission, with `-l wd`."""
    by_name: dict[str, list[Entry]] = {}
    for line in job.given.every("l"):
        for name, value in line.assignments():
            by_name.setdefault(name, []).append(line.part(name, "true" if value is None else value))
    wanted = {name: last for name in by_name if (last := job.given.latest_of(by_name[name]))}

    starts_here = "wd" in wanted and wanted.pop("wd").value.lower() not in ("false", "0")
    for name, option in _LIMITS.items():
        if (entry := wanted.pop(name, None)) and (seconds := entry.read(values.duration)):
            job.set(option, entry, seconds)
    forms = [name for name in ("select", "nodes", "procs") if name in wanted]
    if len(forms) > 1:
        raise wanted[forms[1]].error(f"it cannot go with -l {forms[0]}; give one of them")
    places = _read_place(job, wanted.pop("place", None))
    if "select" in wanted:
        _add_select(job, wanted.pop("select"), places)
    elif "nodes" in wanted:
        _add_nodes(job, wanted.pop("nodes"))
    elif "procs" in wanted:
        job.layout.ranks = wanted.pop("procs").read(count)
    _add_job_wide(job, wanted)
    return starts_here


def _read_place(job: NewJob, entry: Entry | None) -> set[str]:
    if entry is None:
        return set()
    words = set(entry.value.lower().split(":"))
    for word in words.difference(_PLACES):
        if not word.startswith("group="):
            raise entry.error(f'"{word:.200}" is not one of {", ".join(_PLACES)} and group=')
        if word != "group=host":
            job.given.ignore(entry.part("group", word))
    job.layout.is_exclusive |= bool(words & {"excl", "exclhost"})
    return words


def _parts(entry: Entry, text: str) -> Resources:
    """Splits `ppn=4:gpus=1:bigmem`. A feature, which has no value, gets an empty one."""
    pairs = (word.partition("=") for word in text.split(":") if word)
    return {name: entry.part(name, value) for name, _, value in pairs}


def _equal_parts(job: NewJob, entry: Entry) -> tuple[int, Resources]:
    """Reads parts that are joined by `+`. Returns how many there are, and what each one has."""
    total, found = 0, []
    for text in entry.value.split("+"):
        first, _, rest = text.partition(":")
        if "=" in first:
            first, rest = "1", text
        parts = _parts(entry, rest)
        if not re.fullmatch(r"-?[0-9.]*", first):
            if entry.label.endswith("select"):
                raise entry.error(f'"{first:.200}" is not a number of chunks')
            parts["host"], first = entry.part("host", first), "1"
        for name in (naming := parts.keys() & {"host", "vnode"}):
            job.layout.named_hosts += parts.pop(name).read(host_list)
            job.layout.hosts = len(set(job.layout.named_hosts))
        total += entry.with_value(first).read(count)
        found.append(({name: part.value for name, part in parts.items()}, bool(naming)))
    if any(each != found[0] for each in found):
        raise entry.refusal(_UNEQUAL)
    return total, parts


def _add_nodes(job: NewJob, entry: Entry) -> None:
    layout, (nodes, parts) = job.layout, _equal_parts(job, entry)
    on_each = parts.pop("ppn").read(count) if "ppn" in parts else 1
    layout.hosts, layout.ranks = layout.hosts or nodes, nodes * on_each
    if "gpus" in parts:
        layout.host_gpus = parts.pop("gpus").read(count_from_zero)
    for name, part in parts.items():
        if part.value:
            _add_other(job, name, part)
        elif name not in _GPU_MODES:  # No other job ever shares a whole GPU.
            entry.with_value(name).read(job.resources.add_features)


def _add_select(job: NewJob, entry: Entry, places: set[str]) -> None:
    """Each chunk is one rank, since a chunk too is never divided among hosts."""
    layout, (chunks, parts) = job.layout, _equal_parts(job, entry)
    layout.ranks = chunks
    if chunks == 1 or places & {"pack", "group=host"}:
        layout.hosts = 1
    elif places & {"scatter", "vscatter"}:
        layout.hosts = chunks
    if "ncpus" in parts:
        layout.rank_cpus = parts.pop("ncpus").read(count)
    if "mpiprocs" in parts:
        layout.rank_processes = (
            parts.pop("mpiprocs").read(whole_number(0, MOST_RANK_PROCESSES)) or 1
        )
    if "ngpus" in parts:
        layout.rank_gpus = parts.pop("ngpus").read(count_from_zero)
    layout.rank_memory = _take_memory(parts, "mem", "vmem")
    _set_threads(job, parts.pop("ompthreads").read(count) if "ompthreads" in parts else 0)
    for name, part in parts.items():
        _add_other(job, name, part)


def _set_threads(job: NewJob, threads: int) -> None:
    cpus, processes = job.layout.rank_cpus, job.layout.rank_processes
    if replaces_cpus(job.native) or "rank_cpus" in job.native:
        return
    job.variables["NCPUS"] = str(threads or cpus)
    if threads or "OMP_NUM_THREADS" not in job.environment:
        job.variables["OMP_NUM_THREADS"] = str(threads or max(cpus // processes, 1))


def _take_memory(wanted: Resources, resident: str, virtual: str) -> int:
    """rota limits only resident memory, so the virtual size counts only where it stands alone."""
    sizes = [wanted.pop(name).read(values.memory) for name in (resident, virtual) if name in wanted]
    return sizes[0] if sizes else 0


def _add_job_wide(job: NewJob, wanted: Resources) -> None:
    layout = job.layout
    if entry := wanted.pop("ncpus", None):
        cpus = entry.read(count)
        if not layout.ranks or (layout.hosts == 1 and layout.ranks * layout.rank_cpus == 1):
            layout.ranks, layout.hosts = cpus, 1
        elif cpus != layout.ranks * layout.rank_cpus:
            raise entry.error("it differs from the CPUs of nodes, procs or select; leave it out")
    for name in wanted.keys() & {"ngpus", "gpus"}:
        gpus = wanted.pop(name).read(count_from_zero)
        # PBS Pro's ngpus is for the whole job, and Torque's gpus is for each node.
        layout.host_gpus = -(-gpus // (layout.hosts or 1)) if name == "ngpus" else gpus
    layout.job_memory = _take_memory(wanted, "mem", "vmem")
    if of_process := _take_memory(wanted, "pmem", "pvmem"):
        layout.rank_memory = max(layout.rank_memory, of_process * layout.rank_processes)
    if entry := wanted.pop("host", None):
        layout.named_hosts += entry.read(host_list)
    for name, entry in wanted.items():
        _add_other(job, name, entry)


def _add_other(job: NewJob, name: str, entry: Entry) -> None:
    kind = resource_type(name, job.site)
    if kind is not None and name != "arch":
        convert = {"size": lambda text: f"{values.size(text)}B", "time": _in_seconds}.get(kind)
        job.resources.add(name, entry.read(convert) if convert else entry.value or "true")
    elif name in ("feature", "features"):
        entry.read(lambda text: job.resources.add_features(text.replace(":", "&")))
    elif name in _SCRATCH_SPACE:
        job.resources.add("scratch_free", f"{entry.read(values.size)}B")
    elif name in ("gpu_type", "gpu_model"):
        job.set("gpu_type", entry, entry.value)
    elif name == "naccesspolicy" and entry.value.lower() in ("singlejob", "shared"):
        job.layout.is_exclusive |= entry.value.lower() == "singlejob"
    elif name in (*_TUNING, "naccesspolicy", "arch"):
        job.given.ignore(entry)
    else:
        raise entry.refusal(_why_unknown(name))


def _in_seconds(text: str) -> str:
    return f"{values.duration(text):.0f}s"


def _why_unknown(name: str) -> str:
    from difflib import get_close_matches

    usual = (*_LIMITS, "select", "nodes", "ncpus", "ngpus", "mpiprocs", "ppn", "mem", "pmem")
    if name in usual:
        forms = "-l nodes=1:ppn=4,walltime=1:00:00 or -l select=1:ncpus=4:mpiprocs=4"
        return f"it does not belong in this place; write the list like {forms}"
    nearest = get_close_matches(name.lower(), usual, n=1, cutoff=0.75)
    return "rota.yaml has no such resource" + "".join(
        f' (did you mean "{each}"?)' for each in nearest
    )
