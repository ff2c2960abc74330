"""Parses the options of `qsub` from command lines, `#$` lines and request files.

The result is a plain dict, called `given` throughout the dialect, whose keys are the names of the
options. It is stored with the job, so that `qstat -j` can show it and `qalter` can change it.
"""

import os
import re
from collections.abc import Callable, Iterator

from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.options import values
from rota.model import size_limits
from rota.model.files import text_encoding

_SWITCHES = ("V", "h", "notify", "terse", "verify", "help")
_QRSH_SWITCHES = (*_SWITCHES, "inherit", "noshell", "nostdin", "verbose")
_YES_OR_NO = ("b", "j", "now", "r", "R", "shell", "sync", "pty")
_TEXTS = ("A", "C", "P", "S", "c", "ckpt", "display", "e", "i", "jsv", "masterq", "o")
_NUMBERS = ("ar", "js", "ot")
_LISTS = ("M", "hold_jid", "hold_jid_ad")
# These options of the later, commercial versions are skipped, with this many words after each.
_COMMERCIAL = {
    "jc": 1, "adds": 3, "mods": 3, "clears": 2, "clearp": 1, "par": 1, "mbind": 1, "tcon": 1,
}  # fmt: skip
_REPEATABLE = (*_LISTS, *_COMMERCIAL, "q", "u", "dc", "@")
_WORD = re.compile(r"""(?:"[^"]*"?|'[^']*'?|[^\s"'#])+|#.*""")
_QUOTED = re.compile(r""""([^"]*)"?|'([^']*)'?""")
_MAX_INCLUDE_DEPTH = 8


class OptionParser:
    """Collects options in `given`. A source overrides those before it, so parse the weakest first.

    If one source sets an option twice, the later value wins, as in Grid Engine, with a warning in
    `notes`. `altering` selects the syntax of `qalter`, and `interactive` that of `qrsh`.
    """

    def __init__(self, *, altering: bool = False, interactive: bool = False) -> None:
        self.given: Fields = {}
        self.notes: list[str] = []
        self._set_by_source: dict[str, tuple[object, str]] = {}  # each option's value and words
        self._altering = altering
        self._switches = _QRSH_SWITCHES if interactive else _SWITCHES
        self._is_soft = False
        self._include_depth = 0

    def parse_words(self, words: list[str]) -> list[str]:
        """Parses the options at the start of `words`, and returns the words after them."""
        rest, self._is_soft = words[::-1], False
        while rest and rest[-1].startswith("-") and rest[-1] != "-":
            if (option := rest.pop()) == "--":
                break
            self._parse_option(option[1:], rest)
        return rest[::-1]

    def end_source(self) -> None:
        """Lets what is parsed next override the options so far without a warning."""
        self._set_by_source.clear()

    def parse_lines(self, lines: Iterator[tuple[int, str]], source: str) -> None:
        for number, line in lines:
            try:
                if "\0" in line:
                    raise CommandError("an option cannot have a NUL character", 2)
                if left := self.parse_words(split_words(line)):
                    raise CommandError(f'invalid option argument "{left[0]}"', 2)
            except CommandError as error:
                raise CommandError(f"{error}\n(in {source}, line {number})", error.status) from None
        if not self._include_depth:  # A file that -@ includes is part of the source that names it.
            self.end_source()

    def parse_file(self, path: str, *, must_exist: bool = False) -> None:
        try:
            lines = read_option_file(path)
        except OSError as error:
            if must_exist or not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise CommandError(f"error opening {path}: {error.strerror}", 14) from None
            return
        self.parse_lines(enumerate(lines, 1), path)

    def _parse_option(self, name: str, rest: list[str]) -> None:
        """Takes the option's values from `rest`, which has the remaining words in reverse order."""
        given, taken = self.given, list[str]()

        def take() -> str:
            if not rest:
                raise CommandError(f"-{name} option must have argument", 2)
            taken.append(rest.pop())
            return taken[-1]

        if name == "h" and self._altering:
            given[name] = take()
        elif name == "u" and self._altering:
            given[name] = ",".join(filter(None, [given.get(name), take()]))
        elif name in self._switches:
            given[name] = True
        elif name in _YES_OR_NO:
            if (answer := values.parse_boolean(word := take())) is None:
                raise CommandError(f'invalid option argument "-{name} {word}"', 7)
            given[name] = answer
        elif name in _TEXTS:
            if not (word := take()) and name in ("e", "i", "o", "S"):
                raise CommandError(f'Wrong path list format "" specified to -{name} option', 7)
            given[name] = word
        elif name in _NUMBERS:
            given[name] = values.parse_integer(take())
        elif name in _LISTS:
            self._extend_list(name, take())
        elif name in _COMMERCIAL:
            skipped = [take() for _ in range(_COMMERCIAL[name])]
            given.setdefault("foreign", []).append(" ".join([f"-{name}", *skipped]))
        else:
            self._parse_special_option(name, take)
        self._warn_of_repeats(name, taken)

    def _parse_special_option(self, name: str, take: Callable[[], str]) -> None:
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
                for key, value in values.parse_resources(take()):
                    resources.pop(key, None)  # It must come after any other name for the resource.
                    resources[key] = value
            case "q":
                self._extend_list("soft_q" if self._is_soft else "q", take())
            case "v":
                given.setdefault("v", {}).update(values.parse_assignments(take()))
            case "ac" | "sc" | "dc":
                entries = dict(values.parse_assignments(take()))
                given.setdefault("context", []).append([name, entries])
            case "N":
                if "/" in (word := take()):
                    raise CommandError("argument to -N option must not contain / ", 2)
                given[name] = word
            case "cwd" | "wd":
                given["wd"] = take() if name == "wd" else "."
            case "pe":
                given[name] = [take(), take()]
                values.parse_slot_ranges(given[name][1])
            case "t" if self._altering:
                given.setdefault(name, []).append(values.parse_task_range(take()))
            case "t":
                given[name] = values.parse_task_range(take())
            case "tc":
                given[name] = values.parse_concurrency(take())
            case "a" | "dl":
                given[name] = values.parse_date_time(take(), f"-{name}")
            case "p":
                given[name] = values.parse_priority(take())
            case "m":
                given[name] = values.add_mail_events(given.get(name, ""), take())
            case "w":
                if (word := take()) not in ("e", "w", "n", "v", "p"):
                    raise CommandError(f'invalid option argument "-w {word}"', 7)
                given[name] = word
            case "binding":
                word = take()
                given[name] = f"{word} {take()}" if word in ("set", "env", "pe") else word
            case "@":
                self._include(take())
            case _:
                raise CommandError(f'invalid option argument "-{name}"', 2)

    def _warn_of_repeats(self, name: str, taken: list[str]) -> None:
        option = f"-{name}"
        words = " ".join([option, *taken])
        if name in ("l", "v", "ac"):  # These lists add up, but each name in them has one value.
            parse = values.parse_resources if name == "l" else values.parse_assignments
            label = "-soft -l" if name == "l" and self._is_soft else option
            for key, value in parse(taken[0]):
                item = key if value is None else f"{key}={value}"
                self._warn_if_changed(f"{label} {key}", value, f"{option} {item}")
        elif name == "m":  # The letters add up, but n replaces the others.
            self._warn_if_changed(option, "n" in taken[0], words)
        elif name == "sc":
            self._warn_if_changed(option, taken, words)
        elif name in ("cwd", "wd"):
            self._warn_if_changed("-wd", self.given["wd"], words)
        elif name == "t" and self._altering:  # Each -t names the tasks of the job before it.
            return
        elif taken and name not in _REPEATABLE:
            self._warn_if_changed(option, self.given[name], words)

    def _warn_if_changed(self, option: str, value: object, words: str) -> None:
        earlier_value, earlier_words = self._set_by_source.get(option, (value, words))
        if earlier_value != value:
            self.notes.append(override_warning(option, earlier_words))
        self._set_by_source[option] = value, words

    def _extend_list(self, name: str, text: str) -> None:
        if not (items := [item for item in re.split(r"[,\s]", text) if item]):
            raise CommandError(f'Wrong list format "{text}" specified to -{name} option', 7)
        self.given[name] = list(dict.fromkeys([*self.given.get(name, ()), *items]))

    def _include(self, path: str) -> None:
        self._include_depth += 1
        if self._include_depth > _MAX_INCLUDE_DEPTH:
            raise CommandError(f"the option file {path} includes itself", 2)
        self.parse_file(path, must_exist=True)
        self._include_depth -= 1


def resolve_variables_and_folder(given: Fields, here: str) -> None:
    """Takes the value of each `-v NAME` from the environment, and makes `-wd` a full path."""
    for name, value in given.get("v", {}).items():
        if value is None:
            given["v"][name] = os.environ.get(name)
    if "wd" in given:
        folder = re.sub(r"^\$HOME\b", "~", given["wd"])
        given["wd"] = os.path.normpath(os.path.join(here, os.path.expanduser(folder)))


def override_warning(option: str, earlier: str) -> str:
    """Returns Grid Engine's warning, followed by the earlier words that no longer count."""
    return f'"{option}" option has already been set, overriding previous setting ({earlier})'


def read_option_file(path: str) -> list[str]:
    with open(path, "rb") as file:
        content = file.read(size_limits.LIST_FILE.maximum + 1)
    size_limits.LIST_FILE.check(len(content), path)
    return list(map(os.fsdecode, text_encoding.as_utf8(content, path).splitlines()))


def split_words(line: str) -> list[str]:
    """Quotes are removed, even one that is never closed, and `#` starts a comment."""
    words = _WORD.findall(line.replace("\xa0", " "))
    return [_QUOTED.sub(r"\1\2", word) for word in words if not word.startswith("#")]


def directives(script: bytes, prefix: str = "#$") -> Iterator[tuple[int, str]]:
    """Yields each directive with its line number. It may be anywhere, but must not be indented."""
    start = os.fsencode(prefix)
    if start and start in script:
        for number, line in enumerate(script.split(b"\n"), 1):
            if line.startswith(start):
                yield number, os.fsdecode(line[len(start) :])
