"""Fills the templates. Jinja escapes every value, so users' text stays text."""

import math
import re
import secrets
import shlex
import time
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rota.model.jobs.states import LABELS
from rota.model.paging import page_of
from rota.model.units import format_duration, format_moment, format_size, plural
from rota.model.views import guarantees
from rota.web import charts, dependency_chart

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")


def page(name: str, view: dict[str, Any]) -> str:
    """Renders a template. A view with no `query` is for a file, in which nothing is a link."""
    defaults = {"page": name, "query": {}, "linked": "query" in view}
    return _environment().get_template(f"{name}.html").render(defaults | view)


@cache
def asset(name: str) -> str:
    return (files("rota.web") / "templates" / name).read_text()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("rota.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.globals |= {"charts": charts, "states": LABELS, "asset": asset, "plural": plural}
    environment.globals |= {"page_of": page_of, "address": _address, "guarantees": guarantees}
    environment.globals |= {"dependency_chart": dependency_chart, "new_form_id": secrets.token_hex}
    environment.filters |= {
        "duration": lambda seconds: "" if seconds is None else format_duration(seconds),
        "size": lambda size: format_size(size) if size else "",
        "moment": lambda moment: format_moment(moment) if moment else "",
        "clock": lambda moment: time.strftime("%H:%M:%S %Z", time.localtime(moment)),
        "percent": lambda part: "" if part is None else f"{part:.0%}",
        "number": _number,
        "hours": lambda seconds: _number(seconds / 3600),
        "sentence": _sentence,
        "shell": shlex.join,
        "log": _as_on_a_terminal,
    }
    return environment


def _address(query: dict[str, str], changes: dict[str, object]) -> str:
    """Returns a link to this page with other parameters. A value of None removes one."""
    return "?" + urlencode({name: value for name, value in (query | changes).items() if value})


def _number(number: float) -> str:
    """Formats a number with three significant digits or more, and never with an exponent."""
    if number >= 100 or number <= 0:
        return f"{max(number, 0):,.0f}"
    return f"{number:.{2 - math.floor(math.log10(number))}f}".rstrip("0").rstrip(".")


def _sentence(message: str) -> Markup:
    """Formats an error message as a sentence, with its `commands` set as code."""
    pieces = str(_visible(message[:1].upper() + message[1:].removesuffix(".") + ".")).split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if at % 2 else piece
        for at, piece in enumerate(pieces)
    )


def _visible(value: object) -> object:
    if type(value) is str:
        return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], value)
    return "" if value is None else value


def _as_on_a_terminal(text: str) -> str:
    """Removes colour codes, and keeps only the last state of a progress bar."""
    lines = _COLOURS.sub("", text).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
