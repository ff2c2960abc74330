"""How `qconf` writes values, and the lines that hold them."""

from __future__ import annotations

from rota.model.terminal_text import printable
from rota.model.units import parse_duration, parse_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping


def show(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def keyed(values: Mapping[str, object], width: int) -> list[str]:
    """A long line is not folded, which any reader of Grid Engine's folded ones takes too."""
    return [f"{key:<{width - 1}} {value}" for key, value in values.items()]


def listed(words: Iterable[str], separator: str = " ") -> str:
    return separator.join(words) or "NONE"


def paired(values: Mapping[str, str], separator: str = ",") -> str:
    return listed((f"{name}={value}" for name, value in values.items()), separator)


def flag(is_true: object) -> str:
    return "TRUE" if is_true else "FALSE"


def number(value: float) -> str:
    return f"{value:.15g}"


def clock(seconds: float | None, form: str = "{:02}:{:02}:{:02}") -> str:
    if seconds is None:
        return "INFINITY"
    minutes, rest = divmod(round(seconds), 60)
    return form.format(*divmod(minutes, 60), rest)


def size(amount: float | None) -> str:
    """Exactly, in the largest unit that allows it."""
    if amount is None:
        return "INFINITY"
    for unit, factor in (("G", 2**30), ("M", 2**20), ("K", 2**10)):
        if amount and amount % factor == 0:
            return f"{amount // factor:.0f}{unit}"
    return f"{amount:.0f}"


def written(kind: str | None, text: str) -> str:
    """A resource's value, from rota's spelling into Grid Engine's."""
    match kind:
        case "size":
            is_alike = text[-1] in "KMGT" and text[:-1].replace(".", "").isdigit()
            return text if is_alike else size(parse_size(text))
        case "time":
            return clock(parse_duration(text))
        case "flag":
            return flag(text.lower() in ("true", "yes", "1"))
    return text


def access_lists(users: list[str], excluded: list[str]) -> tuple[str, str]:
    """Those let in and those kept out. rota's lists can name users too, and they stay so."""
    taken = [] if "*" in users else users
    barred = excluded if users else ["*"]
    return _lists(taken), _lists(barred)


def _lists(members: list[str]) -> str:
    return listed(member.removeprefix("@") for member in members)
