"""Plain-text tables. A rich table of a few thousand rows would take seconds."""

from __future__ import annotations

import os
import sys

from rota.model.terminal_text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

_COLOURS = {
    "running": "32",
    "up": "32",
    "open": "32",
    "active": "32",
    "held": "33",
    "disabled": "33",
    "draining": "33",
    "drained": "33",
    "suspended": "33",
    "cleaning": "33",
    "error": "31",
    "failed": "31",
    "down": "31",
    "failing": "31",
    "cancelled": "2",
}


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.0%}"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A title that starts with `>` aligns its column to the right."""
    lines = [[title.lstrip(">") for title in titles], *([*map(printable, row)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = [">" if title.startswith(">") else "<" for title in titles]
    formats = [f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True)]

    if "STATE" in titles and _wants_colour():
        at = titles.index("STATE")
        for line in lines:
            padding = " " * (widths[at] - len(line[at]))
            if colour := _COLOURS.get(line[at]):
                line[at] = f"\x1b[{colour}m{line[at]}\x1b[0m{padding}"

    layout = "  ".join(formats)
    return "\n".join(layout.format(*line).rstrip() for line in lines)


def fields(pairs: Iterable[tuple[str, str | None]]) -> str:
    """Names and values, leaving out those with no value."""
    shown = [(name, value) for name, value in pairs if value]
    width = max(len(name) for name, _ in shown)
    return "\n".join(f"{name:<{width}}  {printable(value)}" for name, value in shown)


def _wants_colour() -> bool:
    return (
        sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )
