"""Filling the templates. Jinja escapes every value, so users' text stays text."""

import re
import shlex
import time
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rota.model.states import LABELS
from rota.model.units import format_duration, format_moment, format_size, plural
from rota.pages import charts

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")


def page(name: str, view: dict[str, Any]) -> str:
    return _environment().get_template(f"{name}.html").render(view, page=name)


@cache
def asset(name: str) -> str:
    return (files("rota.pages") / "templates" / name).read_text()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("rota.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.globals |= {"charts": charts, "states": LABELS, "asset": asset, "plural": plural}
    environment.filters |= {
        "duration": lambda seconds: "" if seconds is None else format_duration(seconds),
        "size": lambda size: format_size(size) if size else "",
        "moment": lambda moment: format_moment(moment) if moment else "",
        "clock": lambda moment: time.strftime("%H:%M:%S", time.localtime(moment)),
        "percent": lambda part: "" if part is None else f"{part:.0%}",
        "number": lambda number: f"{number:,.0f}" if number >= 100 else f"{number:.3g}",
        "shell": shlex.join,
        "log": _as_on_a_terminal,
    }
    return environment


def _visible(value: object) -> object:
    if type(value) is str:
        return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], value)
    return "" if value is None else value


def _as_on_a_terminal(text: str) -> str:
    """Without colours, and with only the last state of a progress bar."""
    lines = _COLOURS.sub("", text).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
