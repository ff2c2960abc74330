"""Reads a workload from a log in the Standard Workload Format (SWF), or from an accounting file.

The log may be plain text, or compressed with gzip or xz. A dialect parses its own accounting file.
"""

import gzip
import io
import lzma
import math
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from rota.model import dialects
from rota.model.errors import RotaError
from rota.model.files import text_encoding
from rota.simulator.accounted_workload import accounted_workload
from rota.simulator.workload import TraceJob, Workload, build_workload, single_host

MAX_VALUE = 2**37
_MAX_LINE_LENGTH = 1 << 20
_SWF_FIELDS = 18
_PARTIAL_RUNS = (2, 3, 4)  # values of the status field


class MalformedLine(Exception):
    """`open_log` adds the file and the line to the message."""


class Log:
    """An open log. Comments start with `;` or `#`, and those like `Key: value` are its header."""

    def __init__(self, text: io.TextIOBase) -> None:
        self.line = 0  # the line that an error would be about, or 0 for the whole file
        self.separator: str | None = None  # A line that has it is a record, however it starts.
        self._text = text
        self._header: dict[str, tuple[int, str]] = {}

    def records(self) -> Iterator[str]:
        lines = map(str.strip, iter(lambda: self._text.readline(_MAX_LINE_LENGTH), ""))
        for self.line, text in enumerate(lines, 1):
            if text and (text[0] not in ";#" or (self.separator and self.separator in text)):
                yield text
            elif ":" in text:
                key, _, value = text[1:].partition(":")
                self._header.setdefault(key.strip().lower(), (self.line, value.strip()))
        self.line = 0

    def number_in_header(self, key: str) -> float | None:
        self.line, text = self._header.get(key, (0, ""))
        return parse_number(text.split()[0]) if text else None


@contextmanager
def open_log(path: str, bad_content: type[RotaError] = RotaError) -> Iterator[Log]:
    """Raises `bad_content`, with the file and the line, if the log is malformed."""
    try:
        with open(path, "rb") as file:
            yield (log := Log(_decoded(file)))
    except MalformedLine as error:
        place = f"{path}:{log.line}" if log.line else path
        raise bad_content(f"{place}: {error}") from None
    except (EOFError, lzma.LZMAError, zlib.error) as error:
        raise bad_content(f"cannot read {path}: {error}") from None
    except OSError as error:
        raise RotaError(f"cannot read {path}: {error.strerror or error}") from None


def _decoded(file: io.BufferedReader) -> io.TextIOBase:
    unpacked: Any = file
    if file.peek(6).startswith(b"\x1f\x8b"):
        unpacked = gzip.GzipFile(fileobj=file)
    elif file.peek(6).startswith(b"\xfd7zXZ"):
        unpacked = lzma.LZMAFile(file)  # noqa: SIM115
    encoding = text_encoding.detect_encoding(unpacked.peek(8))
    return io.TextIOWrapper(unpacked, encoding, text_encoding.LATIN_1)


def read_log(path: str, cpus: int | None) -> Workload:
    """The first line after the comments tells the format. `cpus` overrides the machine's size."""
    with open_log(path) as log:
        rest = log.records()
        if (first := next(rest, None)) is None:
            raise MalformedLine("the log has no jobs")
        records = chain([first], rest)
        for dialect in dialects.WITH_ACCOUNTING_FILE:
            accounting = dialects.hook(dialect, "accounting_file")
            if accounting.recognizes(first):
                return accounted_workload(accounting.read(log, records), cpus)
        if {"job", "submit"} <= set(re.findall(r"\w+", first.lower())):
            raise MalformedLine("a table of jobs needs a table of hosts; give it with --hosts FILE")
        return _swf_workload(log, records, cpus)


def _swf_workload(log: Log, records: Iterable[str], cpus: int | None) -> Workload:
    parsed = list(map(_parse_swf_record, records))
    size = cpus or log.number_in_header("maxprocs")
    if size is None or size < 1:
        raise MalformedLine('the log gives no machine size; add "; MaxProcs: N", or give --cpus N')
    # A job that was swapped out can have a line for each part of its run, and one for it all.
    whole = {job.number for job, is_part in parsed if not is_part}
    jobs = [job for job, is_part in parsed if not (is_part and job.number in whole)]
    workload = build_workload(single_host(int(size)), jobs)
    if parts := len(parsed) - len(jobs):
        workload.dropped["part of another record"] = parts
    workload.epoch = max(log.number_in_header("unixstarttime") or 0, 0)
    return workload


def _parse_swf_record(line: str) -> tuple[TraceJob, bool]:
    """Returns the job, and whether the line covers only a part of its run."""
    fields = line.split()
    if len(fields) < _SWF_FIELDS:
        raise MalformedLine(f"expected {_SWF_FIELDS} fields, but the line has {len(fields)}")
    try:  # Checking the whole line at once is faster than checking each field.
        values = list(map(float, fields[:_SWF_FIELDS]))
        if not sum(map(abs, values)) < MAX_VALUE:
            raise ValueError
    except ValueError:
        values = list(map(parse_number, fields[:_SWF_FIELDS]))
    number, submit, _, run, allocated, _, _, requested, limit, _, status, uid, gid = values[:13]
    cpus = math.ceil(requested if requested > 0 else allocated)
    user, project = sys.intern(str(int(uid))), sys.intern(str(int(gid))) if gid >= 0 else None
    time_limit = limit if limit > 0 else None
    job = TraceJob((int(number), -1), submit, run, cpus, time_limit, user, project)
    return job, status in _PARTIAL_RUNS


def parse_number(text: str, maximum: float = MAX_VALUE) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) < maximum:
        problem = "too large" if math.isfinite(value) else "not a number"
        raise MalformedLine(f'"{text[:40]}" is {problem}')
    return value
