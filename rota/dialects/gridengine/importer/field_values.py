"""Parses the value of one field of a `qconf` dump. An error names the field's file and line."""

import math
import re
from typing import NamedTuple

from rota.model.errors import Invalid
from rota.model.units import format_duration

_FACTORS = {"": 1} | {
    letter: base**power
    for letters, base in (("kmgt", 1000), ("KMGT", 1024))
    for power, letter in enumerate(letters, 1)
}
_FOR_HOSTS = re.compile(r"\[\s*([^=\[\]\s]+)\s*=((?:[^\[\]]|\[[^\[\]]*\])*)\]\s*,?\s*")


class Field(NamedTuple):
    key: str
    text: str
    place: str  # file:line

    def error(self, problem: str) -> Invalid:
        return Invalid(f"{self.place}: {self.key}: {problem}")

    def with_text(self, text: str) -> "Field":
        return self._replace(text=text.strip())

    @property
    def is_none(self) -> bool:
        return self.text.upper() in ("", "NONE")

    @property
    def is_infinite(self) -> bool:
        return self.text.upper() == "INFINITY"

    def words(self) -> list[str]:
        return [] if self.is_none else self.text.replace(",", " ").split()

    def pairs(self) -> dict[str, "Field"]:
        """Parses `a=1,b=2`. A name alone has an empty value."""
        joined = self.with_text(re.sub(r"\s*=\s*", "=", self.text))
        parts = (word.partition("=") for word in joined.words())
        return {name: self.with_text(text) for name, _, text in parts}

    def by_host(self) -> dict[str, "Field"]:
        """Parses `1,[@big=8],[node01=2]`. The first value is the default, under the key ""."""
        start = re.search(r"(?:^|,)\s*(?=\[[^=\[\]\s]+\s*=)", self.text)
        if start is None:
            return {"": self}
        found, position = {"": self.with_text(self.text[: start.start()])}, start.end()
        while position < len(self.text):
            if (entry := _FOR_HOSTS.match(self.text, position)) is None:
                raise self.error(f'expected [HOST=VALUE], not "{self.text[position:]}"')
            found[entry[1]], position = self.with_text(entry[2]), entry.end()
        return found

    def flag(self) -> bool:
        if self.text.lower() not in ("true", "false", "1", "0"):
            raise self.error(f'"{self.text}" is neither TRUE nor FALSE')
        return self.text.lower() in ("true", "1")

    def number(self) -> float:
        """Returns an `int` if the number is whole, so that `rota.yaml` has no needless `.0`."""
        try:
            number = float(self.text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise self.error(f'"{self.text}" is not a number')
        return int(number) if number.is_integer() else number

    def whole(self) -> int:
        if not re.fullmatch(r"-?[0-9]{1,18}", self.text):
            raise self.error(f'"{self.text}" is not a whole number')
        return int(self.text)

    def seconds(self) -> float:
        part = r"[0-9]{0,12}(?:\.[0-9]+)?"
        if not re.fullmatch(f"(?=.)(?:{part}:){{0,2}}{part}", self.text):
            raise self.error(f'"{self.text}" is not a time, such as 3600 or 1:00:00')
        parts = reversed(self.text.split(":"))
        return sum(float(each or 0) * 60.0**power for power, each in enumerate(parts))

    def duration(self) -> str:
        return format_duration(self.seconds(), exact=True)

    def bytes(self) -> int:
        found = re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]*)?|\.[0-9]+)([kmgtKMGT]?)", self.text)
        if found is None:
            raise self.error(f'"{self.text}" is not a size, such as 512M or 4G')
        return round(float(found[1]) * _FACTORS[found[2]])

    def size(self) -> str:
        """Grid Engine's lower-case units are powers of 1000, so rota needs those sizes in bytes."""
        size = self.bytes()
        if self.text[-1].isupper():
            return self.text
        return f"{size}B" if size else "0"
