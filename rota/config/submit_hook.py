"""A site's submit hook: a function that gets each job as a dict, and may change or refuse it."""

import copy
import importlib
import os
import runpy
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from msgspec import msgpack
from pydantic import ValidationError

from rota.api import job_builder
from rota.config.job_options import Alterable, flag
from rota.model.errors import Invalid, Refused, suggestion
from rota.model.jobs.job import JobSpec
from rota.model.jobs.launch import Launch
from rota.model.units import Seconds, format_duration, format_size, parse_duration, parse_size

_PATIENCE: Seconds = 2.0
_SIZES = ("memory", "slot_memory", "soft_memory")
_TIMES = ("time", "cpu_time", "soft_time", "soft_cpu_time")


class SubmitHook:
    """It runs in a thread, so that one that hangs costs the scheduler a moment, and only once."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._latest: Future[Any] | None = None
        self._function = self._call(_load, source)

    def __call__(self, spec: JobSpec, blobs: Mapping[bytes, bytes]) -> tuple[JobSpec, list[str]]:
        before = job_builder.options_of(spec) | _facts(spec, blobs)
        job = copy.deepcopy(before)
        told = self._call(self._function, job)
        changed = {key: job.get(key) for key in {*job, *before} if job.get(key) != before.get(key)}
        try:
            options = Alterable.model_validate(
                {key: _read(key, value) for key, value in changed.items() if value is not None}
            )
            values = {
                key: getattr(options, key) for key in changed if key in Alterable.model_fields
            }
            if unknown := changed.keys() - values.keys():
                raise Invalid(f'it removed "{min(unknown)}"')
            spec = job_builder.changed(spec, values)
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            problem = error.errors()[0]["msg"]
            if key not in Alterable.model_fields:
                problem = "it cannot be changed" + suggestion(key, Alterable.model_fields) * (
                    key not in before
                )
            raise self._fault(f"set a bad {key}: {problem}") from None
        except Invalid as error:
            raise self._fault(f"made a bad change: {error}") from None

        notes = [
            f"the site set {flag(key)} to {_shown(key, values[key])}" for key in sorted(values)
        ]
        return spec, notes + ([told] if isinstance(told, str) else [])

    def _call(self, function: Callable[[Any], Any], argument: object) -> Any:
        if self._latest is not None and not self._latest.done():
            raise self._fault("is still busy with an earlier job")
        result = self._latest = Future()

        def run() -> None:
            try:
                result.set_result(function(argument))
            except BaseException as error:
                result.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        try:
            error = result.exception(_PATIENCE)
        except TimeoutError:
            raise self._fault(f"did not answer in {format_duration(_PATIENCE)}") from None
        if isinstance(error, Refused):
            raise Refused(f"the site refuses this job: {error}")
        if error is not None:
            raise self._fault(f"failed with {type(error).__name__}: {error}")
        return result.result()

    def _fault(self, what: str) -> Refused:
        return Refused(f"the site's submit hook {self._source} {what}")


def _load(source: str) -> Any:
    place, _, name = source.rpartition(":")
    importlib.invalidate_caches()
    names = runpy.run_path(place) if place.startswith("/") else runpy.run_module(place)
    if not callable(names.get(name)):
        raise LookupError(f'there is no function "{name}"')
    return names[name]


def _facts(spec: JobSpec, blobs: Mapping[bytes, bytes]) -> dict[str, Any]:
    launch = msgpack.decode(blobs[spec.launch], type=Launch) if spec.launch in blobs else None
    return {
        "user": spec.user,
        "groups": sorted(spec.unix_groups),
        "tasks": spec.size,
        "command": launch and [os.fsdecode(word) for word in launch.command],
    }


def _read(key: str, value: object) -> object:
    if isinstance(value, str) and key in (*_SIZES, *_TIMES):
        return parse_size(value) if key in _SIZES else parse_duration(value)
    if key in ("resource", "prefer") and isinstance(value, dict):
        return [(name, str(amount)) for name, amount in value.items()]
    return value


def _shown(key: str, value: Any) -> str:
    if value and key in (*_SIZES, *_TIMES):
        return format_size(value) if key in _SIZES else format_duration(value, exact=True)
    if isinstance(value, list):
        return (
            ",".join(each if isinstance(each, str) else "=".join(each) for each in value) or "none"
        )
    return "none" if value is None else str(value)
