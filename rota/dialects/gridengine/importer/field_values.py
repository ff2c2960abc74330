"""One value of a dump, read as Grid Engine would read it. It knows where it stands."""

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

    def mistake(self, problem: str) -> Invalid:
        return Invalid(f"{self.place}: {self.key}: {problem}")

    def saying(self, text: str) -> "Field":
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
        """`a=1,b=2`. A name alone has an empty value."""
        joined = self.saying(re.sub(r"\s*=\s*", "=", self.text))
        parts = (word.partition("=") for word in joined.words())
        return {name: self.saying(text) for name, _, text in parts}

    def by_host(self) -> dict[str, "Field"]:
        """`1,[@big=8],[node01=2]`, with the first value under the empty name."""
        start = re.search(r"(?:^|,)\s*(?=\[[^=\[\]\s]+\s*=)", self.text)
        if start is None:
            return {"": self}
        found, position = {"": self.saying(self.text[: start.start()])}, start.end()
        while position < len(self.text):
            if (entry := _FOR_HOSTS.match(self.text, position)) is None:
                raise self.mistake(f'expected [HOST=VALUE], not "{self.text[position:]}"')
            found[entry[1]], position = self.saying(entry[2]), entry.end()
        return found

    def flag(self) -> bool:
        if self.text.lower() not in ("true", "false", "1", "0"):
            raise self.mistake(f'"{self.text}" is neither TRUE nor FALSE')
        return self.text.lower() in ("true", "1")

    def number(self) -> float:
        """An `int` if it is whole, so that it is written as one."""
        try:
            number = float(self.text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise self.mistake(f'"{self.text}" is not a number')
        return int(number) if number.is_integer() else number

    def whole(self) -> int:
        if not re.fullmatch(r"-?[0-9]{1,18}", self.text):
            raise self.mistake(f'"{self.text}" is not a whole number')
        return int(self.text)

    def seconds(self) -> float:
        part = r"[0-9]{0,12}(?:\.[0-9]+)?"
        if not re.fullmatch(f"(?=.)(?:{part}:){{0,2}}{part}", self.text):
            raise self.mistake(f'"{self.text}" is not a time, such as 3600 or 1:00:00')
        parts = reversed(self.text.split(":"))
        return sum(float(each or 0) * 60.0**power for power, each in enumerate(parts))

    def duration(self) -> str:
        return format_duration(self.seconds(), exact=True)

    def bytes(self) -> int:
        found = re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]*)?|\.[0-9]+)([kmgtKMGT]?)", self.text)
        if found is None:
            raise self.mistake(f'"{self.text}" is not a size, such as 512M or 4G')
        return round(float(found[1]) * _FACTORS[found[2]])

    def size(self) -> str:
        """Grid Engine's small letters are powers of 1000, which rota has no unit for."""
        size = self.bytes()
        return self.text if self.text[-1].isupper() else f"{size}B" if size else "0"
