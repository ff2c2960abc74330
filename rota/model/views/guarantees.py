"""Turns the rows of the share tree into the tables of guarantees and budgets that people read."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rota.model.units import format_moment, format_size

GUARANTEE_TITLES = ("Project", "Resource", "Guaranteed", "Used", "Borrowed", "Lent", "Limit")
BUDGET_TITLES = ("Project", "Budget", "Spent", "Left", "Renews")

_AMOUNTS = ("guarantee", "used", "borrowed", "lent", "limit")


def guarantee_lines(rows: Iterable[Mapping[str, Any]]) -> Iterator[list[str]]:
    """A node with no guarantee or limit of its own has a line while it borrows."""
    for row in rows:
        is_top = row["path"].count("/") == 1
        for name in row["used"]:
            if (
                name in row["guarantee"]
                or name in row["limit"]
                or (is_top and row["borrowed"].get(name))
            ):
                amounts = (_amount(name, row[key].get(name)) for key in _AMOUNTS)
                yield [row["path"].lstrip("/"), name, *amounts]


def budget_lines(rows: Iterable[Mapping[str, Any]]) -> Iterator[list[str]]:
    for row in rows:
        for name, budget in row["budget"].items():
            hours, spent = budget["hours"], budget["spent"]
            terms = f"{hours:,.10g} {name[:3].upper()}-hours a {budget['per']}"
            left, renewal = max(hours - spent, 0), format_moment(budget["renews_at"])
            yield [row["path"].lstrip("/"), terms, f"{spent:,.2f}", f"{left:,.2f}", renewal]


def _amount(name: str, amount: float | None) -> str:
    if amount is None:
        return "-"
    return format_size(amount) if name == "memory" and amount else f"{amount:,.12g}"
