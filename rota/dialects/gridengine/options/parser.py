"""Reading qsub's options from words, `#$` lines and request files, into one plain dict.

Its keys are the options' names. It is kept with the job, so that `qstat -j` can show the request
as it was made, and `qalter` can change it.
"""

from __future__ import annotations

import os
import re

from rota.dialects.gridengine.errors import Complaint
from rota.dialects.gridengine.options import values
from rota.model import size_limits
from rota.model.files import text_encoding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    Given = dict[str, Any]

_SWITCHES = ("V", "h", "notify", "terse", "verify", "help")
_OF_QRSH = ("inherit", "noshell", "nostdin", "verbose")
_YES_OR_NO = ("b", "j", "now", "r", "R", "shell", "sync", "pty")
_TEXTS = ("A", "C", "P", "S", "c", "ckpt", "display", "e", "i", "jsv", "masterq", "o")
_NUMBERS = ("ar", "js", "ot")
_LISTS = ("M", "hold_jid", "hold_jid_ad")
# Those of later, commercial versions, with the number of words that follow each.
_FOREIGN = {
    "jc": 1,
    "adds": 3,
    "mods": 3,
    "clears": 2,
    "clearp": 1,
    "par": 1,
    "mbind": 1,
    "tcon": 1,
}
_ADDING_UP = (*_LISTS, *_FOREIGN, "q", "u", "dc", "@")
_WORD = re.compile(r"""(?:"[^"]*"?|'[^']*'?|[^\s"'#])+|#.*""")
_QUOTED = re.compile(r""""([^"]*)"?|'([^']*)'?""")
_DEEPEST = 8


class Reader:
    """Each source of options adds to `given`, or overrides it, so the weakest is read first.

    Within one source the later of two values counts, as in Grid Engine, and `notes` says so.
    """

    def __init__(self, *, altering: bool = False, interactive: bool = False) -> None:
        self.given: Given = {}
        self.notes: list[str] = []
        self._set_here: dict[str, tuple[object, str]] = {}  # by this source: a value and its words
        self._altering = altering
        self._switches = _SWITCHES + _OF_QRSH * interactive
        self._is_soft = False
        self._depth = 0

    def words(self, words: list[str]) -> list[str]:
        """Gives the words from the first that is not an option."""
        rest, self._is_soft = words[::-1], False
        while rest and rest[-1].startswith("-") and rest[-1] != "-":
            option = rest.pop()
            if option == "--":
                break

            taken: list[str] = []

            def take(option: str = option, taken: list[str] = taken) -> str:
                if not rest:
                    raise Complaint(f"{option} option must have argument", 2)
                taken.append(rest.pop())
                return taken[-1]

            self._option(option[1:], take)
            self._note_repeats(option[1:], taken)
        return rest[::-1]

    def end_source(self) -> None:
        """What is read next may override the options so far without a note."""
        self._set_here.clear()

    def lines(self, lines: Iterator[tuple[int, str]], source: str) -> None:
        for number, line in lines:
            try:
                if "\0" in line:
                    raise Complaint("an option cannot have a NUL character", 2)
                if left := self.words(split(line)):
                    raise Complaint(f'invalid option argument "{left[0]}"', 2)
            except Complaint as error:
                raise Complaint(f"{error}\n(in {source}, line {number})", error.status) from None
        if not self._depth:  # a file of -@ is part of the source that names it
            self.end_source()

    def file(self, path: str, *, must_exist: bool = False) -> None:
        try:
            lines = option_lines(path)
        except OSError as error:
            if must_exist or not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise Complaint(f"error opening {path}: {error.strerror}", 14) from None
            return
        self.lines(enumerate(lines, 1), path)

    def _option(self, name: str, take: Callable[[], str]) -> None:
        given = self.given
        if name == "h" and self._altering:
            given[name] = take()
        elif name == "u" and self._altering:
            given[name] = ",".join(filter(None, [given.get(name), take()]))
        elif name in self._switches:
            given[name] = True
        elif name in _YES_OR_NO:
            if (answer := values.truth(word := take())) is None:
                raise Complaint(f'invalid option argument "-{name} {word}"', 7)
            given[name] = answer
        elif name in _TEXTS:
            if not (word := take()) and name in ("e", "i", "o", "S"):
                raise Complaint(f'Wrong path list format "" specified to -{name} option', 7)
            given[name] = word
        elif name in _NUMBERS:
            given[name] = values.whole(take())
        elif name in _LISTS:
            self._extend(name, take())
        elif name in _FOREIGN:
            given.setdefault("foreign", []).append(
                " ".join([f"-{name}", *(take() for _ in range(_FOREIGN[name]))])
            )
        else:
            self._special(name, take)

    def _special(self, name: str, take: Callable[[], str]) -> None:
        given = self.given
        match name:
            case "hard" | "soft":
                self._is_soft = name == "soft"
            case "clear":
                given.clear()
                given["cleared"] = True
                self.end_source()
            case "l":
                resources = given.setdefault("soft" if self._is_soft else "hard", {})
                for key, value in _resources(take()):
                    resources.pop(key, None)  # so that it comes after any other name for it
                    resources[key] = value
            case "q":
                self._extend("soft_q" if self._is_soft else "q", take())
            case "v":
                given.setdefault("v", {}).update(_assignments(take()))
            case "ac" | "sc" | "dc":
                given.setdefault("context", []).append([name, dict(_assignments(take()))])
            case "N":
                if "/" in (word := take()):
                    raise Complaint("argument to -N option must not contain / ", 2)
                given[name] = word
            case "cwd" | "wd":
                given["wd"] = take() if name == "wd" else "."
            case "pe":
                given[name] = [take(), take()]
                values.slot_ranges(given[name][1])
            case "t" if self._altering:
                given.setdefault(name, []).append(values.task_range(take()))
            case "t":
                given[name] = values.task_range(take())
            case "tc":
                given[name] = _concurrency(take())
            case "a" | "dl":
                given[name] = values.moment(take(), f"-{name}")
            case "p":
                given[name] = _priority(take())
            case "m":
                given[name] = _mail_events(given.get(name, ""), take())
            case "w":
                if (word := take()) not in ("e", "w", "n", "v", "p"):
                    raise Complaint(f'invalid option argument "-w {word}"', 7)
                given[name] = word
            case "binding":
                word = take()
                given[name] = f"{word} {take()}" if word in ("set", "env", "pe") else word
            case "@":
                self._include(take())
            case _:
                raise Complaint(f'invalid option argument "-{name}"', 2)

    def _note_repeats(self, name: str, taken: list[str]) -> None:
        option = f"-{name}"
        if name in ("l", "v", "ac"):  # these add up, but each name in them has one value
            is_soft = name == "l" and self._is_soft
            for key, value in (_resources if name == "l" else _assignments)(taken[0]):
                words = f"{option} {key}" + f"={value}" * (value is not None)
                self._note_repeat(f"{'-soft ' * is_soft}{option} {key}", value, words)
        elif name == "m":  # the letters add up, but n takes the place of the others
            self._note_repeat(option, "n" in taken[0], f"{option} {taken[0]}")
        elif name == "sc":
            self._note_repeat(option, taken, f"{option} {taken[0]}")
        elif name in ("cwd", "wd"):
            self._note_repeat("-wd", self.given["wd"], " ".join([option, *taken]))
        elif name == "t" and self._altering:  # it names the tasks of the job beside it
            return
        elif taken and name not in _ADDING_UP:
            self._note_repeat(option, self.given[name], " ".join([option, *taken]))

    def _note_repeat(self, option: str, value: object, words: str) -> None:
        earlier_value, earlier_words = self._set_here.get(option, (value, words))
        if earlier_value != value:
            self.notes.append(overridden(option, earlier_words))
        self._set_here[option] = value, words

    def _extend(self, name: str, text: str) -> None:
        if not (items := [item for item in re.split(r"[,\s]", text) if item]):
            raise Complaint(f'Wrong list format "{text}" specified to -{name} option', 7)
        self.given[name] = list(dict.fromkeys([*self.given.get(name, ()), *items]))

    def _include(self, path: str) -> None:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise Complaint(f"the option file {path} includes itself", 2)
        self.file(path, must_exist=True)
        self._depth -= 1


def overridden(option: str, earlier: str) -> str:
    """Grid Engine's warning, and after it the words that no longer count."""
    return f'"{option}" option has already been set, overriding previous setting ({earlier})'


def option_lines(path: str) -> list[str]:
    with open(path, "rb") as file:
        content = file.read(size_limits.LIST_FILE.most + 1)
    size_limits.LIST_FILE.check(len(content), path)
    return list(map(os.fsdecode, text_encoding.as_utf8(content, path).splitlines()))


def split(line: str) -> list[str]:
    """Quotes are removed, even one that is never closed, and `#` starts a comment."""
    words = _WORD.findall(line.replace("\xa0", " "))
    return [_QUOTED.sub(r"\1\2", word) for word in words if not word.startswith("#")]


def directives(script: bytes, prefix: str = "#$") -> Iterator[tuple[int, str]]:
    """They count anywhere in a script, but only from the first column."""
    start = os.fsencode(prefix)
    if start and start in script:
        for number, line in enumerate(script.split(b"\n"), 1):
            if line.startswith(start):
                yield number, os.fsdecode(line[len(start) :])


def _resources(text: str) -> list[tuple[str, str]]:
    pairs = (item.partition("=") for item in re.split(r"[,\s]", text) if item)
    found = [(name, value if equals else "TRUE") for name, equals, value in pairs]
    if any("" in pair for pair in found):
        raise Complaint(f'Wrong resource list format "{text}" specified to -l option', 7)
    return found


def _assignments(text: str) -> list[tuple[str, str | None]]:
    """A value in quotes may have commas. A name with no value gets None."""
    items = re.findall(r"""([^,=]+)(=(?:"[^"]*"(?=,|$)|'[^']*'(?=,|$)|[^,]*))?""", text, re.DOTALL)
    return [
        (name.strip(), _unquoted(value[1:]) if value else None)
        for name, value in items
        if name.strip()
    ]


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def _priority(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,4}", text) or not -1023 <= int(text) <= 1024:
        raise Complaint(f'invalid priority "{text}".  Must be an integer from -1023 to 1024', 7)
    return int(text)


def _concurrency(text: str) -> int:
    try:
        return values.whole(text)
    except Complaint:
        wanted = "Must be an integer greater or equal to 0."
        raise Complaint(f'invalid task concurrency number "{text}". {wanted}', 7) from None


def _mail_events(before: str, text: str) -> str:
    letters = set(text) - {","}
    if not letters or not letters <= set("abens"):
        raise Complaint(f'Wrong mail options list format "{text}" specified to -m option', 7)
    return "" if "n" in letters else "".join(sorted(letters | set(before)))
