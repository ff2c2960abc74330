"""Lays out plain-text tables. The library rich would take seconds for a few thousand rows."""

import os
import sys
from collections.abc import Iterable, Sequence

from rota.model.terminal_text import all_printable, printable

_COLOURS = {  # ANSI codes for green, yellow, red and dim
    **dict.fromkeys(("running", "up", "open", "active"), "32"),
    **dict.fromkeys(("held", "disabled", "draining", "drained", "suspended", "cleaning"), "33"),
    **dict.fromkeys(("error", "failed", "down", "failing"), "31"),
    "cancelled": "2",
}


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.0%}"


def host_summary(hosts: list[str]) -> str:
    return f"{hosts[0]} +{len(hosts) - 1}" if len(hosts) > 1 else "".join(hosts) or "-"


def state_phrase(state: str) -> str:
    """Returns the words that follow "job 12", such as "failed" or "is running"."""
    if state in ("succeeded", "failed"):
        return state
    return "is in error" if state == "error" else f"is {state}"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A title that starts with `>` aligns its column to the right."""
    header = [title.lstrip(">") for title in titles]
    columns = [all_printable(list(column)) for column in zip(header, *rows, strict=True)]
    widths = [max(map(len, column)) for column in columns]

    is_colour_refused = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if "STATE" in titles and sys.stdout.isatty() and not is_colour_refused:
        at = titles.index("STATE")
        columns[at] = [_coloured(state, widths[at]) for state in columns[at]]

    sides = ["" if title.startswith(">") else "-" for title in titles]
    layout = "  ".join(f"%{side}{width}s" for side, width in zip(sides, widths, strict=True))
    return "\n".join([(layout % line).rstrip() for line in zip(*columns, strict=True)])


def _coloured(state: str, width: int) -> str:
    if state not in _COLOURS:
        return state
    return f"\x1b[{_COLOURS[state]}m{state}\x1b[0m{' ' * (width - len(state))}"


def fields(*pairs: tuple[str, str | None]) -> str:
    """Lays out names and their values in two columns, and leaves out the empty values."""
    shown = [(name, value) for name, value in pairs if value]
    width = max(len(name) for name, _ in shown)
    return "\n".join(f"{name:<{width}}  {printable(value)}" for name, value in shown)
