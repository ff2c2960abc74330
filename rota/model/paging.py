"""Divides a long list into numbered pages. Pages and rows count from 1."""

from typing import Generic, TypedDict, TypeVar

Row = TypeVar("Row")


class Page(TypedDict, Generic[Row]):
    number: int
    pages: int
    first: int  # the number of its first row in the whole list
    last: int
    total: int
    rows: list[Row]


def page_with(rows: list[Row], total: int, number: int, size: int) -> Page[Row]:
    """Wraps the rows of one page of `total` rows. A number past the end means the last page."""
    pages = max((total + size - 1) // size, 1)
    number = min(max(number, 1), pages)
    first, last = (number - 1) * size + 1, min(number * size, total)
    return Page(number=number, pages=pages, first=first, last=last, total=total, rows=rows)


def page_of(rows: list[Row], number: int, size: int) -> Page[Row]:
    """Cuts one page out of the whole list."""
    page = page_with(rows, len(rows), number, size)
    page["rows"] = rows[page["first"] - 1 : page["last"]]
    return page
