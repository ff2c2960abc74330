"""Defines the types of the values in `rota.yaml`, such as durations, sizes and names."""

import re
from collections.abc import Callable, Collection
from typing import Annotated

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from rota.model.errors import Invalid, did_you_mean
from rota.model.units import Bytes, format_duration, format_size, parse_duration, parse_size


class SchemaHint:
    """Tells the JSON Schema how a value is written, where its Python type does not.

    `written_as` is a form such as "duration", or another type. `keywords` are JSON Schema's own.
    """

    def __init__(self, written_as: object = None, **keywords: object) -> None:
        self.written_as = written_as
        self.keywords = keywords


class Section(pydantic.BaseModel, extra="forbid", allow_inf_nan=False):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, value: object) -> object:
        return {} if value is None else value


def _from_text(parse: Callable[[str], object]) -> BeforeValidator:
    """Parses a value from a file, which is text. Any other value has been checked before."""
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


def requiring(holds: Callable[..., object], otherwise: str) -> AfterValidator:
    def check(value: object) -> object:
        if not holds(value):
            raise ValueError(otherwise)
        return value

    return AfterValidator(check)


def one_of(noun: str, known: Collection[str]) -> AfterValidator:
    def check(word: str) -> str:
        if word not in known:
            raise Invalid(f'unknown {noun} "{word}"{did_you_mean(word, known)}')
        return word

    return AfterValidator(check)


def between(shortest: float, longest: float) -> AfterValidator:
    bounds = f"it must be from {format_duration(shortest)} to {format_duration(longest)}"
    return requiring(lambda seconds: shortest <= seconds <= longest, bounds)


def _exact_size(size: Bytes) -> str:
    return format_size(size) if parse_size(format_size(size)) == size else f"{size}B"


def _count_or_percentage(value: object) -> int | str:
    found = re.fullmatch(r"([0-9]{1,9}) ?(%?)", str(value))
    if found is None or (found[2] and int(found[1]) > 100):
        raise ValueError("expected a whole number such as 8, or a percentage from 0% to 100%")
    return f"{int(found[1])}%" if found[2] else int(found[1])


_ABOVE_ZERO = requiring(lambda value: value > 0, "it must be more than 0")

Duration = Annotated[
    float,
    SchemaHint("duration"),
    _from_text(parse_duration),
    PlainSerializer(lambda seconds: format_duration(seconds, exact=True)),
]
PositiveDuration = Annotated[Duration, _ABOVE_ZERO]
Interval = Annotated[Duration, between(0.1, 86400)]
Size = Annotated[
    int,
    SchemaHint("size"),
    Field(lt=2**60),
    _from_text(parse_size),
    _ABOVE_ZERO,
    PlainSerializer(_exact_size),
]
Name = Annotated[
    str, requiring(lambda name: 0 < len(name) <= 512, "a name must have 1 to 512 characters")
]
FullPath = Annotated[
    str,
    SchemaHint(title="full path", type="string", pattern="^/"),
    requiring(lambda path: path.startswith("/") and "\0" not in path, "it must be a full path"),
]
ShellLine = Annotated[
    str, requiring(lambda line: "\0" not in line, "it cannot have a NUL character")
]
Amount = Annotated[
    float,
    Field(le=1e15),
    SchemaHint(minimum=0),
    requiring(lambda value: value >= 0, "it cannot be negative"),
]
SignedAmount = Annotated[float, Field(ge=-1e15, le=1e15)]
Count = Annotated[int, Field(lt=2**31), SchemaHint(minimum=1), _ABOVE_ZERO]
CountOrPercentage = Annotated[
    int | str, SchemaHint("number_or_percentage"), BeforeValidator(_count_or_percentage)
]
OrEmptyDict = BeforeValidator(lambda value: {} if value is None else value)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])
Members = Annotated[list[Name], OneOrMore]
OrEmptyList = BeforeValidator(lambda value: [] if value is None else value)
