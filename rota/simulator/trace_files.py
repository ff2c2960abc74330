"""Reading logs: the Standard Workload Format and Grid Engine's `accounting`, plain, gz or xz."""

import gzip
import io
import lzma
import math
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import accumulate, chain
from typing import Any

from rota.model.errors import RotaError
from rota.model.files import text_encoding
from rota.model.units import plural
from rota.simulator.workload import TraceJob, Workload, cleaned, one_machine

Lines = Iterator[tuple[int, str]]  # those that are not blank, with their numbers

_SWF_FIELDS = 18
_PARTIAL_RUNS = (2, 3, 4)  # values of the status field
_ACCOUNTING_FIELDS = 43
_LARGEST = 2**37
_LONGEST_LINE = 1 << 20
_TIME_LIMIT = re.compile(r"\b([hs])_rt=(\d*(?:[:\xff\ufffd]\d*){2}(?=[,: ])|\d+)")


class Malformed(Exception):
    pass


def read_log(path: str, cpus: int | None) -> Workload:
    reader = _Reader()
    try:
        with ExitStack() as stack:
            workload = reader.read(numbered_lines(path, stack), cpus)
    except Malformed as error:
        raise RotaError(f"{path}{f':{reader.line}' * bool(reader.line)}: {error}") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise RotaError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None
    return workload


def numbered_lines(path: str, stack: ExitStack) -> Lines:
    raw = stack.enter_context(open(path, "rb"))  # noqa: SIM115
    start = raw.peek(6)
    unpacked: Any = raw
    if start.startswith(b"\x1f\x8b"):
        unpacked = gzip.GzipFile(fileobj=raw)
    elif start.startswith(b"\xfd7zXZ"):
        unpacked = lzma.LZMAFile(raw)  # noqa: SIM115
    text = io.TextIOWrapper(
        unpacked, text_encoding.detect_encoding(unpacked.peek(8)), text_encoding.LATIN_1
    )
    stripped = map(str.strip, iter(lambda: text.readline(_LONGEST_LINE), ""))
    return ((number, line) for number, line in enumerate(stripped, 1) if line)


class _Reader:
    def __init__(self) -> None:
        self.line = 0  # being read
        self._header: dict[str, tuple[int, str]] = {}

    def read(self, lines: Lines, cpus: int | None) -> Workload:
        records = self._records(lines)
        if (first := next(records, None)) is None:
            self.line = 0
            raise Malformed("the log has no jobs")
        if first.count(":") > _SWF_FIELDS:
            return self._accounting(chain([first], records), cpus)

        found = list(map(_swf_job, chain([first], records)))
        size = cpus or self._number_in_header("maxprocs")
        if size is None or size < 1:
            raise Malformed('the log gives no machine size; add "; MaxProcs: N", or give --cpus N')
        # A job that was swapped out can have a line for each part of its run, and one for it all.
        whole = {job.number for job, is_part in found if not is_part}
        jobs = [job for job, is_part in found if not (is_part and job.number in whole)]
        workload = cleaned(one_machine(int(size)), jobs)
        if parts := len(found) - len(jobs):
            workload.dropped["part of another record"] = parts
        workload.epoch = max(self._number_in_header("unixstarttime") or 0, 0)
        return workload

    def _records(self, lines: Lines) -> Iterator[str]:
        for self.line, text in lines:
            if text[0] not in ";#":
                yield text
            elif ":" in text:
                key, _, value = text[1:].partition(":")
                self._header.setdefault(key.strip().lower(), (self.line, value.strip()))

    def _number_in_header(self, key: str) -> float | None:
        self.line, text = self._header.get(key, (0, ""))
        return _number(text.split()[0]) if text else None

    def _accounting(self, records: Iterator[str], cpus: int | None) -> Workload:
        found = list(map(accounted_job, records))
        size = cpus or _most_at_once([each for each in found if each is not None])
        workload = cleaned(one_machine(size), (each[0] for each in found if each))
        if parts := found.count(None):
            workload.dropped["part of a parallel job"] = parts
        if cpus is None:
            workload.notes.append(
                f"the file gives no machine size, so it is taken to be {plural(size, 'CPU')}, "
                "the most in use at once; --cpus sets it"
            )
        return workload


def _swf_job(line: str) -> tuple[TraceJob, bool]:
    """The job, and whether the line has only a part of its run."""
    fields = line.split()
    if len(fields) < _SWF_FIELDS:
        raise Malformed(f"expected {_SWF_FIELDS} fields, but the line has {len(fields)}")
    try:
        values = list(map(float, fields[:_SWF_FIELDS]))
        if not sum(map(abs, values)) < _LARGEST:
            raise ValueError
    except ValueError:
        values = list(map(_number, fields[:_SWF_FIELDS]))
    job, submit, _, run, given, _, _, asked, limit, _, status, user, group = values[:13]
    cpus = math.ceil(asked if asked > 0 else given)
    user_name, project = (sys.intern(str(int(each))) for each in (user, group))
    return TraceJob(
        (int(job), -1),
        submit,
        run,
        cpus,
        limit if limit > 0 else None,
        user_name,
        project if group >= 0 else None,
    ), status in _PARTIAL_RUNS


def accounted_job(line: str) -> tuple[TraceJob, float] | None:
    """With its start. None for a task inside a parallel job, which has its own record."""
    fields = line.split(":")
    if len(fields) < _ACCOUNTING_FIELDS:
        raise Malformed(
            f"expected at least {_ACCOUNTING_FIELDS} fields, but the line has {len(fields)}"
        )
    job, submit, start, end, slots, task = (
        _number(fields[at], 2**53) for at in (5, 8, 9, 10, 34, 35)
    )
    if submit > _LARGEST:  # later versions write milliseconds
        submit, start, end = submit / 1000, start / 1000, end / 1000

    # The category before it can have colons, so the id of such a task is known by its form.
    if any(re.fullmatch(r"\d+\.[A-Za-z]\S*", field) for field in fields[41:]):
        return None
    limit = None
    if limits := dict(_TIME_LIMIT.findall(":".join(fields[39:]))):
        parts = [int(each or 0) for each in re.split(r"\D", limits.get("h") or limits["s"])]
        limit = min(
            sum(part * 60**power for power, part in enumerate(reversed(parts))), _LARGEST - 1
        )
    run = max(end - start, 1.0) if start else 0.0  # it has whole seconds only
    if limit and run > limit and "h" not in limits:  # a soft limit only sends a signal
        limit = None
    submit = submit or start or -1
    project = None if fields[31] == "NONE" else fields[31]
    number = int(job), int(task) or -1
    return TraceJob(
        number, submit, run, int(slots), limit or None, fields[3], project, fields[0]
    ), start


def _most_at_once(jobs: list[tuple[TraceJob, float]]) -> int:
    ran = [(job, start) for job, start in jobs if job.run > 0]
    changes = sorted(
        [(start, job.cpus) for job, start in ran]
        + [(start + job.run, -job.cpus) for job, start in ran]
    )
    return max(accumulate(change for _, change in changes), default=1)


def _number(text: str, largest: float = _LARGEST) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) < largest:
        raise Malformed(
            f'"{text[:40]}" is {"too large" if math.isfinite(value) else "not a number"}'
        )
    return value
