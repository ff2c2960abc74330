"""The options of a job, read the same way from the command line, `#ROTA` lines and Python."""

from __future__ import annotations

import os
import time

from rota.model.errors import Invalid, suggestion
from rota.model.jobs.ids import TaskIds, parse_id
from rota.model.units import check_memory, parse_duration, parse_moment, parse_signal, parse_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

_MOST = 2**31 - 1
# These are lists of names with values, so each name may have only one.
_NAMED_VALUES = ("env", "resource", "prefer", "sweep")


class Option:
    """`read` takes text or a Python value, and gives the value that the gateway takes."""

    def __init__(
        self,
        read: Callable[[Any], Any],
        metavar: str | None,
        help: str,
        *,
        alterable: bool = False,
        repeats: bool = False,
        is_rare: bool = False,
    ) -> None:
        self.read = read
        self.metavar = metavar  # None for a switch
        self.help = help
        self.alterable = alterable
        self.repeats = repeats
        self.is_rare = is_rare  # so only --help-all tells of it


def whole_number(least: int, most: int = _MOST) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        try:
            if isinstance(value, bool):
                raise ValueError
            number = int(value) if isinstance(value, str) else value.__index__()
        except (ValueError, AttributeError):
            raise Invalid(f'"{value}" is not a whole number') from None
        if not least <= number <= most:
            bound = f"at least {least}" if number < least else f"at most {most}"
            raise Invalid(f"it must be {bound}, not {number}")
        return number

    return read


def _amount(value: Any, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 2**63:
        raise Invalid(f"{value!r} is not {what}")
    return float(value)


def duration(value: Any) -> float:
    if hasattr(value, "total_seconds"):
        value = value.total_seconds()
    return _amount(parse_duration(value) if isinstance(value, str) else value, "a duration")


def _time_limit(value: Any) -> float:
    if not 0 < (seconds := duration(value)) < 2**37:
        bound = "is too long" if seconds else "must be more than 0"
        raise Invalid(f"a time limit {bound}; leave it out for no limit")
    return seconds


def size(value: Any) -> int:
    amount = parse_size(value) if isinstance(value, str) else round(_amount(value, "a size"))
    if amount >= 2**60:
        raise Invalid(f"{value} is too large a size")
    return amount


def _memory(value: Any) -> int:
    if isinstance(value, float) and 0 < value < 1:  # which would be rounded to no request
        value = 1
    return check_memory(size(value))


def _size_limit(value: Any) -> int:
    if (amount := _memory(value)) == 0:
        raise Invalid("a limit must be more than 0; leave it out for no limit")
    return amount


def number(value: Any) -> float:
    try:
        return _amount(float(value) if isinstance(value, str) else value, "a number from 0 up")
    except ValueError:
        raise Invalid(f'"{value}" is not a number from 0 up') from None


def _gpus(value: Any) -> float:
    amount = number(value)
    if amount != int(amount) and not 0.001 <= amount <= 0.999:
        raise Invalid(f"GPUs come whole, or as one part from 0.001 to 0.999, and not {value}")
    return amount


def _signal(value: Any) -> tuple[int, float]:
    word, at, before = _text(value).partition("@")
    try:
        number = int(parse_signal(word))
    except Invalid as error:
        raise Invalid(f"{error}; write it as USR1@60s") from None
    return number, _time_limit(before) if at else 60.0


def _moment(value: Any) -> float:
    if hasattr(value, "timestamp"):
        value = value.timestamp()
    moment = (
        parse_moment(value, time.time()) if isinstance(value, str) else _amount(value, "a time")
    )
    if not 0 <= moment < 2**37:
        raise Invalid(f'"{value}" is too far from now')
    return moment


def _text(value: Any) -> str:
    text = os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else value
    if not isinstance(text, str) or not text:
        raise Invalid(f"expected some text, not {value!r}")
    if "\0" in text:
        raise Invalid("expected text with no NUL character")
    return text


def _paths(value: Any) -> list[str]:
    paths = [_text(each) for each in (value if isinstance(value, list | tuple) else [value])]
    return [os.path.expanduser(path) for path in paths]


def _axes(value: Any) -> list[tuple[str, list[str]]]:
    from rota.client.submit.sweeps import read_axes

    return read_axes(value)


def _runtime_env(value: Any) -> str | dict[str, Any]:
    return dict(value) if hasattr(value, "items") else _text(value)


def _class_path(value: Any) -> list[str]:
    return [entry for path in _paths(value) for entry in path.split(":") if entry]


def _boot(value: Any) -> str:
    if value not in ("disk", "kernel"):
        raise Invalid(f'a virtual machine boots from a "disk" or a "kernel", not "{value}"')
    return str(value)


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise Invalid(f"expected True or False, not {value!r}")
    return value


def _array(value: Any) -> str:
    if isinstance(value, range) and value and value.step > 0:
        value = f"{value[0]}-{value[-1]}:{value.step}"
    elif isinstance(value, list | set):
        value = ",".join(map(str, value))
    elif not isinstance(value, str):
        raise Invalid(f"{value!r} is not a range of tasks; write range(100) or '0-99:2,150'")
    return str(TaskIds.parse(value))


def job_ids(value: Any) -> list[str]:
    if isinstance(value, str):
        value = value.split(",")
    elif not hasattr(value, "__iter__") or hasattr(value, "id"):
        value = [value]
    ids = [str(getattr(job, "id", job)).strip() for job in value]
    for text in ids:
        parse_id(text)
    return ids


def _variables(value: Any) -> list[tuple[str, str]]:
    from rota.model.jobs.reserved_variables import is_rotas

    if hasattr(value, "items"):
        pairs = [
            (_text(name), os.fsdecode(text) if isinstance(text, bytes) else str(text))
            for name, text in value.items()
        ]
    elif not isinstance(value, str | list | tuple):
        raise Invalid(f"expected a mapping of names to values, not {value!r}")
    else:
        pairs = []
        for assignment in [value] if isinstance(value, str) else value:
            name, equals, text = _text(assignment).partition("=")
            if not equals:
                raise Invalid(f'"{assignment}" has no value; write it as NAME=VALUE')
            pairs.append((name, text))
    for name, _ in pairs:
        if is_rotas(name):
            hint = "; ask for GPUs with --gpus" if name.endswith("DEVICES") else ""
            raise Invalid(f"rota sets {name} itself{hint}")
        if not name or "=" in name:
            raise Invalid(f'"{name}" cannot be the name of a variable')
    return pairs


def names(value: Any) -> list[str]:
    words = value.split(",") if isinstance(value, str) else value
    if not isinstance(words, list | tuple | set):
        raise Invalid(f"expected a name or a list of names, not {value!r}")
    return [_text(word).strip() for word in words] if value else []


def _wants(value: Any) -> list[tuple[str, str]]:
    """A name with no value stands for a flag that is true."""
    if hasattr(value, "items"):
        return [(_text(name), _text(str(amount))) for name, amount in value.items()]
    parts = (word.partition("=") for word in names(value))
    pairs = [(name.strip(), text.strip() if equals else "true") for name, equals, text in parts]
    if not all(name and text for name, text in pairs):
        raise Invalid(f'"{value}" is not NAME=VALUE')
    return pairs


def _slots(value: Any) -> tuple[int, int]:
    if isinstance(value, range) and value and value.step == 1:
        value = value[0], value[-1]
    elif isinstance(value, str) and "-" in value:
        least, _, most = value.partition("-")
        value = least or 1, most or _MOST
    ends = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    first, last = map(whole_number(1), ends)
    if first > last:
        raise Invalid(f"a range goes upwards, as in {last}-{first}")
    return first, last


OPTIONS = {
    "name": Option(_text, "NAME", "what to call the job (the command's name)", alterable=True),
    "cpus": Option(whole_number(1), "N", "CPUs for each task (1)", alterable=True),
    "gpus": Option(_gpus, "N", "GPUs for each task, or a part of one: 0.5 (0)", alterable=True),
    "gpu_type": Option(_text, "TYPE", "words from the GPU's name, such as a100", alterable=True),
    "memory": Option(
        _memory, "SIZE", "memory that each task holds and is limited to", alterable=True
    ),
    "time": Option(_time_limit, "TIME", "time limit for each task, such as 1h30m", alterable=True),
    "cpu_time": Option(_time_limit, "TIME", "limit on each task's CPU time", alterable=True),
    "soft_time": Option(_time_limit, "TIME", "send SIGUSR1 after this long", alterable=True),
    "soft_cpu_time": Option(_time_limit, "TIME", "send SIGXCPU past this CPU time", alterable=True),
    "soft_memory": Option(_size_limit, "SIZE", "send SIGXCPU past this memory", alterable=True),
    "signal": Option(_signal, "SIG@TIME", "warn before the time limit: USR1@60s", alterable=True),
    "bind": Option(_switch, None, "keep each task on cores of its own"),
    "queue": Option(
        _text, "QUEUE", "the queue, or several: short,long@node01 (all.q)", alterable=True
    ),
    "resource": Option(
        _wants, "NAME=VALUE", "a resource that it must have", alterable=True, repeats=True
    ),
    "prefer": Option(
        _wants, "NAME=VALUE", "one that it would rather have", alterable=True, repeats=True
    ),
    "host": Option(
        names, "HOST", "only here: a name, pattern or @group", alterable=True, repeats=True
    ),
    "exclude_host": Option(names, "HOST", "anywhere but here", alterable=True, repeats=True),
    "hosts": Option(
        whole_number(1), "N", "so many hosts, each with those CPUs, GPUs and memory", alterable=True
    ),
    "pe": Option(_text, "NAME", "a parallel environment, such as smp or mpi", alterable=True),
    "slots": Option(_slots, "N-M", "with --pe, as many CPUs in all as can be had", alterable=True),
    "slot_memory": Option(
        _memory, "SIZE", "memory for each CPU, on top of --memory", alterable=True
    ),
    "reservation": Option(
        whole_number(0), "ID", "run inside an advance reservation", alterable=True
    ),
    "project": Option(_text, "NAME", "the project to account it to", alterable=True),
    "priority": Option(
        whole_number(-1023, 1024), "N", "-1023 to 1024; above 0 for operators (0)", alterable=True
    ),
    "job_share": Option(whole_number(0), "N", "its weight among your jobs (0)", alterable=True),
    "deadline": Option(_moment, "TIME", "grow more urgent as this time nears", alterable=True),
    "override_tickets": Option(
        whole_number(0), "N", "extra tickets; for operators", alterable=True
    ),
    "array": Option(_array, "RANGE", "one task for each id, such as 0-99:2,150"),
    "sweep": Option(
        _axes, "NAME=A,B", "one task for each combination; {NAME} is the value", repeats=True
    ),
    "each_line": Option(_text, "FILE", "one task for each line of FILE; {line} is the line"),
    "max_running": Option(whole_number(1), "N", "most tasks to run at once", alterable=True),
    "after": Option(job_ids, "JOB", "start once JOB has succeeded", repeats=True),
    "after_any": Option(job_ids, "JOB", "start once JOB has ended, in any way", repeats=True),
    "after_each": Option(job_ids, "JOB", "start each task after that task of JOB", repeats=True),
    "at": Option(_moment, "TIME", "not before 22:30, 2030-01-31T22:30 or +2h", alterable=True),
    "hold": Option(_switch, None, "keep it until `rota release`"),
    "now": Option(_switch, None, "start at once, or fail"),
    "retries": Option(
        whole_number(0), "N", "run a failed task again up to N times", alterable=True
    ),
    "env": Option(_variables, "NAME=VALUE", "set a variable for the job", repeats=True),
    "cwd": Option(_text, "DIR", "the folder to run in (this one)"),
    "stdout": Option(
        _text, "FILE", "add output to FILE; it may hold {job}, {task} or a sweep name"
    ),
    "stderr": Option(_text, "FILE", "add errors to FILE (where the output goes)"),
    "snapshot": Option(_switch, None, "run in a copy of the folder, as it is now"),
    "ignore_other_directives": Option(
        _switch, None, "submit a script although its #SBATCH, #PBS or #BSUB lines are not read"
    ),
    "ray": Option(_switch, None, "give the command a Ray cluster of its own"),
    "runtime_env": Option(_runtime_env, "FILE|JSON", "Ray's runtime environment, for --ray"),
    "stage_in": Option(
        _paths, "PATH|URL", "copy it to a scratch folder, and run there", repeats=True
    ),
    "stage_out": Option(_paths, "PATH", "bring it back from there, with the log", repeats=True),
    "encrypt": Option(_paths, "PATTERN", "encrypt the staged files of this name", repeats=True),
    "each_host": Option(_switch, None, "run the command on every host, as torchrun needs"),
    "checkpoint": Option(_text, "NAME", "save and move it by this checkpoint environment"),
    "defer": Option(_moment, "TIME", "start on this very second, or be held"),
    "defer_window": Option(_time_limit, "TIME", "how late it may start (1s)", is_rare=True),
    "defer_lead": Option(_time_limit, "TIME", "how early it gets its host (1m)", is_rare=True),
    "container": Option(_text, "IMAGE", "run the command in a container", is_rare=True),
    "java": Option(_switch, None, "the command is a Java class or jar", is_rare=True),
    "class_path": Option(_class_path, "PATH", "Java's class path", repeats=True, is_rare=True),
    "vm": Option(_boot, "disk|kernel", "the command is a file to boot in QEMU", is_rare=True),
    "tool": Option(_text, "LINE", "run LINE beside the job, with $ROTA_JOB_PID", is_rare=True),
    "tool_first": Option(_switch, None, "stop the job until the tool sends SIGCONT", is_rare=True),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_keywords(keywords: Mapping[str, object], *, altering: bool = False) -> dict[str, Any]:
    """Read Python's keyword arguments. None stands for an option that is not given."""
    known = [name for name, option in OPTIONS.items() if option.alterable or not altering]
    values = {}
    for name, value in keywords.items():
        if name not in known:
            problem = "cannot be altered" if name in OPTIONS else "is not an option"
            raise Invalid(f'"{name}" {problem}{suggestion(name, known)}')
        if value is not None:
            try:
                values[name] = add(name, None, OPTIONS[name].read(value))
            except Invalid as error:
                raise Invalid(f"{name}: {error}") from None
    return values


def add(name: str, earlier: Any, value: Any) -> Any:
    """The value of an option that may have been given earlier in the same place.

    Values add up where that has a meaning. Otherwise the option is refused, so that none is lost.
    """
    option = OPTIONS[name]
    if earlier is not None and option.metavar is not None:
        if not option.repeats:
            raise Invalid(f"{flag(name)} is given twice; give it once")
        value = [*earlier, *value]
    seen: dict[str, object] = {}
    for key, each in value if name in _NAMED_VALUES else ():
        if seen.setdefault(key, each) != each:
            raise Invalid(f"{flag(name)}: {key} is given twice, with different values")
    return value


def merge(weaker: dict[str, Any], stronger: Mapping[str, Any]) -> dict[str, Any]:
    """The options of two places, such as a script's lines and the command line, as one.

    The stronger place overrides the weaker: by name in a list of named values, and otherwise as a
    whole. Lists of files, dependencies and excluded hosts add up.
    """
    merged = weaker | dict(stronger)
    for name, rival in (("cpus", "slots"), ("slots", "cpus")):
        if name in stronger and rival not in stronger:
            merged.pop(rival, None)
    for name in weaker.keys() & stronger.keys():
        if name in _NAMED_VALUES:
            merged[name] = list((dict(weaker[name]) | dict(stronger[name])).items())
        elif name in OPTIONS and OPTIONS[name].repeats and name != "host":
            merged[name] = [*weaker[name], *stronger[name]]
    return merged
