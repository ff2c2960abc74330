"""Reads the options in a script's `#PBS` or `#BSUB` lines, and remembers the line of each."""

from __future__ import annotations

import re
import shlex

from rota.client.submit.scripts import Script
from rota.dialects import ignored_options
from rota.model.errors import Invalid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import TypeVar

    Value = TypeVar("Value")

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_WORD = re.compile(rf"""#.*|(?:[^\s'"\\]|\\.|{_QUOTED})+|\S""")
_TYPOGRAPHIC = "\u2018\u2019\u201c\u201d"
_LONG_DASHES = ("\u2013", "\u2014")


class Entry:
    """One option, or one part of an option's value, with the place where the script gives it."""

    def __init__(self, place: str, label: str, value: str, quoted: str | None = None) -> None:
        """Messages call it `label`, such as `-l mem`. `quoted` is the value with its quotes."""
        self.place, self.label, self.value = place, label, value
        self._quoted = value if quoted is None else quoted

    def part(self, name: str, value: str) -> Entry:
        return Entry(self.place, f"{self.label} {name}", value)

    def with_value(self, value: str) -> Entry:
        return Entry(self.place, self.label, value)

    def read(self, parse: Callable[[str], Value]) -> Value:
        try:
            return parse(self.value)
        except Invalid as error:
            raise self.error(str(error)) from None

    def error(self, problem: str) -> Invalid:
        return Invalid(f"{self.place}: {self.label:.200}: {problem}")

    def refusal(self, why: str) -> Invalid:
        return Invalid(f"{self.place}: {self.label:.200} is refused: {why}")

    def assignments(self) -> Iterator[tuple[str, str | None]]:
        """Splits a list such as `A=1,B='x,y',C`. A name that stands alone has the value None."""
        text = self.value if re.fullmatch(_QUOTED, self._quoted) else self._quoted
        for item in re.findall(rf"(?:{_QUOTED}|\\.|[^,])+", text):
            name, equals, value = _unquoted(item.strip()).partition("=")
            if name or equals:
                yield name.strip(), _unquoted(value) if equals else None


class Syntax:
    """A scheduler's options, by their names without the dash."""

    def __init__(
        self, prefix: str, *, switches: str, valued: str, tuning: str, refused: Mapping[str, str]
    ) -> None:
        """`tuning` names those that only get a warning. `refused` has a reason for each group."""
        self.prefix = prefix
        self.switches, self.valued = set(switches.split()), set(valued.split())
        self.tuning = set(tuning.split())
        self.refused = {name: why for names, why in refused.items() for name in names.split()}

    def split(self, word: str) -> tuple[str, str]:
        """Returns the name of the option in a word, and any value that is attached, as in `-n4`."""
        name, known = word[1:], self.switches | self.valued | self.refused.keys()
        if not word.startswith("-"):
            raise Invalid(f'"{word:.200}" is not an option; quote a value that has spaces')
        if name in known:
            return name, ""
        if name[:1] in self.valued:
            return name[0], name[1:]
        raise Invalid(f"{word:.200} is not an option that rota knows in {self.prefix} lines")


class ScriptOptions:
    def __init__(self, script: Script, syntax: Syntax) -> None:
        self._script, self._syntax = script, syntax
        self._entries: dict[str, list[Entry]] = {}
        self._without_effect: list[str] = []
        for place, text in self._lines():
            try:
                self._add_line(place, _split_words(text))
            except Invalid as error:
                raise Invalid(f"{place}: {error}") from None

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def every(self, name: str) -> list[Entry]:
        return self._entries.get(name, [])

    def last(self, *names: str) -> Entry | None:
        """Returns the last of the options with these names, which replaces any others."""
        return self.latest_of([entry for name in names for entry in self.every(name)])

    def latest_of(self, entries: list[Entry]) -> Entry | None:
        entries = sorted(entries, key=lambda entry: int(entry.place.rpartition(":")[2]))
        for entry in entries[:-1]:
            if entry.value != entries[-1].value:
                self.note(entry, f"the later {entries[-1].label} replaces it")
        return entries[-1] if entries else None

    def note(self, entry: Entry, text: str) -> None:
        if (note := f"{entry.place}: {entry.label}: {text}") not in self._script.notes:
            self._script.notes.append(note)

    def ignore(self, entry: Entry) -> None:
        """Adds an option that only tunes the job to the one warning about such options."""
        self._without_effect.append(entry.label)

    def warn_of_ignored(self) -> None:
        for warning in ignored_options.warnings_for(list(dict.fromkeys(self._without_effect))):
            self._script.notes.append(f"{self._script.path}: {warning}")

    def _lines(self) -> Iterator[tuple[str, str]]:
        """Yields the place and the options of each directive. A near miss gets a note."""
        script, prefix = self._script, self._syntax.prefix
        for place, line in script.directives.header_lines():
            start, text = line[: len(prefix)], line[len(prefix) :].replace("\xa0", " ")
            if start.upper() != prefix or not re.match(r"[-:]|\s+[^\s#]", text):
                continue
            if start == prefix and text.lstrip().startswith(("-", *_LONG_DASHES)):
                yield place, text
            else:
                why = f"a directive is {prefix}, in capitals, and then an option"
                script.notes.append(f"{place}: this line is a comment; {why}")
        if late := script.directives.first_after_header(prefix):
            script.notes.append(f"{late}: {prefix} lines after the first command are comments")

    def _add_line(self, place: str, words: list[str]) -> None:
        syntax, rest = self._syntax, iter(words)
        for word in rest:
            name, quoted = syntax.split(word)
            if name in syntax.refused:
                raise Invalid(f"-{name} is refused: {syntax.refused[name]}")
            if name in syntax.valued and not quoted:
                quoted = next(rest, "")
            value = "".join(shlex.split(quoted)).strip()
            if name in syntax.valued and (not value or re.fullmatch("-[A-Za-z]+", quoted)):
                raise Invalid(f"-{name} needs a value")
            entry = Entry(place, f"-{name}", value, quoted)
            self._entries.setdefault(name, []).append(entry)
            if name in syntax.tuning:
                self.ignore(entry)


def _split_words(text: str) -> list[str]:
    """The words keep their quotes. A list may go on after a comma and a space."""
    words: list[str] = []
    for word in _WORD.findall(text):
        if word.startswith("#"):
            break
        if word in ("'", '"'):
            raise Invalid("a quotation is not closed")
        if word == "\\":
            raise Invalid("a directive cannot go on in the next line; start a new directive there")
        if "\0" in word:
            raise Invalid("it has a NUL character")
        if word.startswith((*_LONG_DASHES, *_TYPOGRAPHIC)):
            raise Invalid(f'"{word[0]}" comes from a word processor; type a plain - or quote')
        if words and words[-1].endswith(",") and not word.startswith("-"):
            words[-1] += word
        else:
            words.append(word)
    return words


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text.replace("\\,", ",")
