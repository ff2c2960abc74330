"""Combines the options that a user gives as Python keywords, on a command line or in a script."""

from __future__ import annotations

from rota.model.errors import Invalid, did_you_mean
from rota.protocol.options.table import ALL_OPTIONS, OPTIONS, Option, flag

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


def read_keywords(
    keywords: Mapping[str, object], known: Mapping[str, Option] = OPTIONS
) -> dict[str, Any]:
    """Reads Python's keyword arguments. None stands for an option that is not given."""
    values = {}
    for name, value in keywords.items():
        if name not in known:
            problem = "cannot be given here" if name in OPTIONS else "is not an option"
            raise Invalid(f'"{name}" {problem}{did_you_mean(name, known)}')
        if value is not None:
            try:
                values[name] = add(name, None, known[name].read(value))
            except Invalid as error:
                raise Invalid(f"{name}: {error}") from None
    return values


def add(name: str, earlier: Any, value: Any) -> Any:
    """Returns the value of an option that may have been given before in the same place.

    The values of a repeatable option add up. Any other option is refused the second time, so that
    neither value is lost silently.
    """
    option = OPTIONS[name]
    if earlier is not None and option.metavar is not None:
        if not option.repeats:
            raise Invalid(f"{flag(name)} is given twice; give it once")
        value = [*earlier, *value]
    if option.repeats == "by_name":
        seen: dict[str, object] = {}
        for key, each in value:
            if seen.setdefault(key, each) != each:
                raise Invalid(f"{flag(name)}: {key} is given twice, with different values")
    return value


def merge(weaker: dict[str, Any], stronger: Mapping[str, Any]) -> dict[str, Any]:
    """Combines the options of two places, such as a script's directives and the command line."""
    merged = weaker | dict(stronger)
    for name in stronger:
        option = ALL_OPTIONS[name]
        if option.instead_of is not None and option.instead_of not in stronger:
            merged.pop(option.instead_of, None)
        if name in weaker and option.repeats == "by_name":
            merged[name] = list((dict(weaker[name]) | dict(stronger[name])).items())
        elif name in weaker and option.repeats == "add":
            merged[name] = [*weaker[name], *stronger[name]]
    return merged


def check_combination(
    options: Mapping[str, Any], *, is_interactive: bool = False, is_staged: bool = False
) -> None:
    """Refuses a new job whose options contradict each other, or lack one that they need.

    With `is_staged`, the job has staged inputs although no option names any, as a remote job does.
    """
    given = [name for name, value in options.items() if value]
    for name in given:
        option = ALL_OPTIONS[name]
        is_met = is_staged and "stage_in" in option.needs
        if option.needs and not is_met and not any(other in given for other in option.needs):
            raise Invalid(f"{flag(name)} needs {' or '.join(map(flag, option.needs))}")
        for other in option.conflicts:
            if other in given:
                raise Invalid(f"{flag(name)} cannot go with {flag(other)}")
        if is_interactive and not option.interactive:
            raise Invalid(f"an interactive job cannot have {flag(name)}")
