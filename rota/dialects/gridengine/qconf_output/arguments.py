"""Reading the words of the small commands, whose options each take a list or nothing."""

from __future__ import annotations

from rota.dialects.gridengine.errors import Complaint


def read(
    words: list[str], lists: tuple[str, ...], switches: tuple[str, ...]
) -> dict[str, list[str]]:
    """By option, its values. The words that follow no option are under "", if `lists` has that."""
    given: dict[str, list[str]] = {}
    rest = iter(words)
    for word in rest:
        option = word if word.startswith("-") else ""
        if option in switches:
            given[option] = []
        elif option not in lists:
            raise Complaint(f'error: invalid option argument "{word}"')
        elif values := (next(rest, "") if option else word).replace(",", " ").split():
            given.setdefault(option, []).extend(values)
        else:
            raise Complaint(f'error: no option argument provided to "{option}"')
    return given


def escaped(text: object) -> str:
    """For XML. `layout.show` deals with control characters."""
    text = str(text)
    for character, name in (("&", "amp"), ("<", "lt"), (">", "gt"), ('"', "quot"), ("'", "apos")):
        text = text.replace(character, f"&{name};")
    return text
