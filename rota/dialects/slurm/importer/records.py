"""Holds the `Key=value` settings of Slurm's files, and reads their values."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from rota.dialects.slurm.command_line import split_list
from rota.model.errors import Invalid, RotaError
from rota.model.files.text_encoding import LATIN_1, decode

T = TypeVar("T")

_UNSET = ("", "none", "infinite", "unlimited", "(null)")
_FLAGS = {"yes": True, "true": True, "up": True, "1": True}
_FLAGS |= {"no": False, "false": False, "down": False, "0": False}


class Setting(NamedTuple):
    key: str  # as it was written
    text: str
    place: str = ""  # the file and the line

    def __str__(self) -> str:
        return f"{self.key}={self.text}"

    def error(self, problem: str) -> Invalid:
        return Invalid(f"{self.place}: {self!s:.200}: {problem}")

    def read(self, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.text)
        except Invalid as error:
            raise self.error(str(error)) from None

    @property
    def is_unset(self) -> bool:
        return self.text.lower() in _UNSET

    def words(self) -> list[str]:
        return split_list(self.text)

    def lower_words(self) -> list[str]:
        return [word.lower() for word in self.words()]

    def number(self) -> int:
        """Returns 0 for a setting that is missing or unlimited."""
        return 0 if self.is_unset else self.read(amount)

    def flag(self) -> bool:
        if self.text and self.text.lower() not in _FLAGS:
            raise self.error("write YES or NO")
        return _FLAGS.get(self.text.lower(), False)


class Record:
    """The settings of the cluster, or of one partition, line of nodes or association.

    Keys ignore case. The importer takes each setting that it handles, and reports the rest.
    """

    def __init__(self, name: str, settings: Mapping[str, Setting], place: str = "") -> None:
        self.name, self.place = name, place
        self.settings = dict(settings)  # by key in lower case
        self._taken: set[str] = set()

    def take(self, *keys: str) -> Setting:
        """Returns the setting under the first of these keys that has one, or else an empty one."""
        self._taken.update(key.lower() for key in keys)
        found = (self.settings[key.lower()] for key in keys if key.lower() in self.settings)
        return next(found, Setting(keys[0], "", self.place))

    def rest(self, harmless: Mapping[str, str] | None = None) -> Iterator[Setting]:
        """Yields what was not taken, unless its value is among its key's `a|b` in `harmless`."""
        for key, setting in self.settings.items():
            usual = (harmless or {}).get(key, "").split("|")
            if key not in self._taken and not (setting.is_unset or setting.text.lower() in usual):
                yield setting


def amount(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,15})([KMGTP]?)", text.upper())):
        raise Invalid(f'"{text:.40}" is not a whole number')
    return int(found[1]) << 10 * " KMGTP".index(found[2] or " ")


def checked_name(text: str) -> str:
    """Refuses the name of a user or an account that rota would read as a pattern or a group."""
    if not re.fullmatch(r"\w[^*?\[\]|&!()/,'\"]{0,255}", text):
        raise Invalid(f'rota cannot use "{text:.40}" as a name')
    return text


def read_lines(path: Path) -> list[str]:
    try:
        content = path.read_bytes()
    except (OSError, ValueError) as error:
        raise RotaError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    return re.split(r"\r\n|\r|\n", decode(content, str(path), LATIN_1))
