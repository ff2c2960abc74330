"""Maps options to the fields of a `JobSpec` and back, as the table of options says."""

import math
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from rota.model.errors import Invalid
from rota.model.jobs.job import JobSpec, SpecChanges
from rota.model.jobs.request import Ranks
from rota.model.units import plural
from rota.protocol.options.table import ALL_OPTIONS, ALTER_OPTIONS, flag

_FIELDS = {name: option.field for name, option in ALL_OPTIONS.items() if option.field}
_DEFAULTS = {name: attrgetter(field)(JobSpec("", "", b"")) for name, field in _FIELDS.items()}


def changes_for(options: Mapping[str, Any]) -> SpecChanges:
    """Returns the new value of each field. An option that is None goes back to its default."""
    if options.get("name", "") is None:
        raise Invalid("a job needs a name")
    values = {
        name: _DEFAULTS[name] if value is None else value
        for name, value in options.items()
        if name in _FIELDS
    }
    for name, value in values.items():
        if value and (other := ALL_OPTIONS[name].instead_of) and values.get(other):
            raise Invalid(f"{flag(name)} takes the place of {flag(other)}; give one of them")
    if "reservation" in values:
        values["reservation"] = values["reservation"] or None

    # A range of slots is stored as its lower end in `cpus`, and its upper end if that is higher.
    if values.get("slots"):
        least, most = values["slots"]
        values |= {"cpus": least, "slots": most if most > least else None}
    elif "cpus" in values:
        values["slots"] = None
    return {_FIELDS[name]: value for name, value in values.items()}


def changes_for_ranks(options: Mapping[str, Any]) -> SpecChanges:
    """Works out a new job's hosts and CPUs from its ranks. All its hosts get the same CPUs."""
    count, per_host, hosts = map(options.get, ("ranks", "ranks_per_host", "hosts"))
    cpus = options.get("rank_cpus") or 1
    if per_host:
        hosts = hosts or math.ceil((count or 1) / per_host)
        count = count or per_host * hosts
        if count > per_host * hosts:
            room = f"{plural(hosts, 'host')} with {per_host} on each"
            raise Invalid(f"{count} ranks do not fit on {room}")
    elif not count:
        return {}
    if count < (hosts or 1):
        raise Invalid(f"{plural(count, 'rank')} cannot use {hosts} hosts")
    is_spread = hosts is None and count > 1 and not options.get("exclusive")
    return {
        "request.ranks": Ranks(count, cpus, is_spread),
        "request.host_count": hosts or 1,
        "request.resources.cpus": math.ceil(count / (hosts or 1)) * cpus,
    }


def options_of(spec: JobSpec) -> dict[str, Any]:
    """Returns the alterable options of a job, as a submit hook sees them."""
    options = {name: attrgetter(_FIELDS[name])(spec) for name in ALTER_OPTIONS}
    for name, option in ALTER_OPTIONS.items():
        if option.repeats:
            options[name] = (dict if option.repeats == "by_name" else list)(options[name])
    options["slots"] = options["slots"] and (options["cpus"], options["slots"])
    return options
