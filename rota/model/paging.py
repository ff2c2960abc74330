"""Dividing a long list into numbered pages."""

from collections.abc import Sequence
from typing import Any


def page_fields(total: int, number: int, size: int) -> dict[str, Any]:
    """Pages and rows count from 1. A number past the end gives the last page."""
    pages = max((total + size - 1) // size, 1)
    number = min(max(number, 1), pages)
    first, last = (number - 1) * size + 1, min(number * size, total)
    return {"number": number, "pages": pages, "first": first, "last": last, "total": total}


def page_of(rows: Sequence[Any], number: int, size: int) -> dict[str, Any]:
    page = page_fields(len(rows), number, size)
    return page | {"rows": rows[page["first"] - 1 : page["last"]]}
