"""Builds the request of `rota alter` and `Job.alter`, which can also change dependencies."""

from rota.client.record import Fields
from rota.model.errors import Invalid
from rota.protocol.options.table import ALL_OPTIONS, ALTER_OPTIONS, OPTIONS, Option, flag
from rota.protocol.options.value_types import job_ids

_NONE = "none"
_DEPENDENCY_KINDS = [name for name, option in ALL_OPTIONS.items() if option.read is job_ids]


def _job_ids_or_none(value: object) -> list[str]:
    return [_NONE] if isinstance(value, str) and value.lower() == _NONE else job_ids(value)


# Dependencies are not in `ALTER_OPTIONS`, because they have no field of their own in a job.
OPTIONS_OF_ALTER = ALTER_OPTIONS | {
    name: Option(_job_ids_or_none, "JOB|none", OPTIONS[name].help, shown=OPTIONS[name].shown)
    for name in _DEPENDENCY_KINDS
    if name in OPTIONS
}


def request_fields(options: Fields, *, no_dependencies: bool) -> Fields:
    """Returns the fields `options` and `dependencies` of the request."""
    dependencies: Fields = {kind: [] for kind in _DEPENDENCY_KINDS if no_dependencies}
    for kind in options.keys() & _DEPENDENCY_KINDS:
        dependencies[kind] = [job for job in options[kind] if job != _NONE]
        if dependencies[kind] and _NONE in options[kind]:
            raise Invalid(f"{flag(kind)} takes either jobs or none, and not both")
    others = {name: value for name, value in options.items() if name not in _DEPENDENCY_KINDS}
    return {"options": others, "dependencies": dependencies}
