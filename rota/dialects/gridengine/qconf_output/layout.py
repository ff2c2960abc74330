"""Formats values and lines as `qconf` writes them."""

from collections.abc import Iterable, Mapping, Sequence

from rota.model.terminal_text import printable
from rota.model.units import parse_duration, parse_size


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def key_lines(values: Mapping[str, object], width: int) -> list[str]:
    """Grid Engine folds long lines. rota does not, since whatever reads those reads these too."""
    return [f"{key:<{width - 1}} {value}" for key, value in values.items()]


def name_list(words: Iterable[str], separator: str = " ") -> str:
    return separator.join(words) or "NONE"


def pair_list(values: Mapping[str, str], separator: str = ",") -> str:
    return name_list((f"{name}={value}" for name, value in values.items()), separator)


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
    """Uses the largest unit in which the size is exact."""
    if amount is None:
        return "INFINITY"
    for unit, factor in (("G", 2**30), ("M", 2**20), ("K", 2**10)):
        if amount and amount % factor == 0:
            return f"{amount // factor:.0f}{unit}"
    return f"{amount:.0f}"


def resource_value(kind: str | None, text: str) -> str:
    """Rewrites a resource's value from rota's notation to Grid Engine's."""
    match kind:
        case "size":
            is_same_in_both = text[-1] in "KMGT" and text[:-1].replace(".", "").isdigit()
            return text if is_same_in_both else size(parse_size(text))
        case "time":
            return clock(parse_duration(text))
        case "flag":
            return flag(text.lower() in ("true", "yes", "1"))
    return text


def access_lists(users: Sequence[str], excluded: list[str]) -> tuple[str, str]:
    """Returns `user_lists` and `xuser_lists`. Single users in rota's lists are shown by name."""
    return _lists([] if "*" in users else users), _lists(excluded if users else ["*"])


def _lists(members: Sequence[str]) -> str:
    return name_list(member.removeprefix("@") for member in members)
