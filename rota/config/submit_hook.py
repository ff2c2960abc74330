"""Runs a site's submit hook, which gets each job as a dict and may change or refuse it."""

import copy
import importlib
import os
import runpy
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from msgspec import msgpack

from rota.model.errors import Invalid, Refused, did_you_mean
from rota.model.jobs.job import JobSpec, with_changes
from rota.model.jobs.launch import Launch
from rota.model.units import Seconds, format_duration, format_size
from rota.protocol.field_types import checked_value
from rota.protocol.options import value_types
from rota.protocol.options.job_fields import changes_for, options_of
from rota.protocol.options.table import ALTER_OPTIONS, flag

_TIMEOUT: Seconds = 2.0


class SubmitHook:
    """The hook runs in a thread, so one that hangs delays the scheduler briefly, and only once."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._latest: Future[Any] | None = None
        self._function = self._call(_load, source)

    def __call__(self, spec: JobSpec, blobs: Mapping[bytes, bytes]) -> tuple[JobSpec, list[str]]:
        before = options_of(spec) | _read_only_fields(spec, blobs)
        job = copy.deepcopy(before)
        message = self._call(self._function, job)
        changed = {key: job.get(key) for key in {*job, *before} if job.get(key) != before.get(key)}
        if fixed := changed.keys() - ALTER_OPTIONS.keys():
            key = fixed.pop()
            hint = "" if key in before else did_you_mean(str(key), ALTER_OPTIONS)
            raise self._failure(f"set a bad {key}: it cannot be changed{hint}")
        values = {key: self._checked(key, value) for key, value in changed.items()}
        try:
            spec = with_changes(spec, changes_for(values))
        except Invalid as error:
            raise self._failure(f"made a bad change: {error}") from None

        shown = {flag(key): _shown(key, values[key]) for key in sorted(values)}
        notes = [f"the site set {option} to {value}" for option, value in shown.items()]
        return spec, [*notes, message] if isinstance(message, str) else notes

    def _checked(self, key: str, value: object) -> object:
        """None or an empty string resets the option to its default."""
        try:
            return None if value in (None, "") else checked_value(ALTER_OPTIONS[key], value)
        except ValueError as error:
            raise self._failure(f"set a bad {key}: {error}") from None

    def _call(self, function: Callable[[Any], Any], argument: object) -> Any:
        if self._latest is not None and not self._latest.done():
            raise self._failure("is still busy with an earlier job")
        result = self._latest = Future()

        def run() -> None:
            try:
                result.set_result(function(argument))
            except BaseException as error:
                result.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        try:
            error = result.exception(_TIMEOUT)
        except TimeoutError:
            raise self._failure(f"did not answer in {format_duration(_TIMEOUT)}") from None
        if isinstance(error, Refused):
            raise Refused(f"the site refuses this job: {error}")
        if error is not None:
            raise self._failure(f"failed with {type(error).__name__}: {error}")
        return result.result()

    def _failure(self, what: str) -> Refused:
        return Refused(f"the site's submit hook {self._source} {what}")


def _load(source: str) -> Any:
    place, _, name = source.rpartition(":")
    importlib.invalidate_caches()
    names = runpy.run_path(place) if place.startswith("/") else runpy.run_module(place)
    if not callable(names.get(name)):
        raise LookupError(f'there is no function "{name}"')
    return names[name]


def _read_only_fields(spec: JobSpec, blobs: Mapping[bytes, bytes]) -> dict[str, Any]:
    launch = msgpack.decode(blobs[spec.launch], type=Launch) if spec.launch in blobs else None
    return {
        "user": spec.user,
        "groups": sorted(spec.unix_groups),
        "tasks": spec.size,
        "command": launch and [os.fsdecode(word) for word in launch.command],
    }


def _shown(key: str, value: Any) -> str:
    read = ALTER_OPTIONS[key].read
    if value and read in (value_types.memory, value_types.memory_limit):
        return format_size(value)
    if value and read is value_types.time_limit:
        return format_duration(value, exact=True)
    if value and ALTER_OPTIONS[key].repeats:
        return ",".join(each if isinstance(each, str) else "=".join(each) for each in value)
    return "none" if value in (None, ()) else str(value)
