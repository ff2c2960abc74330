"""The kinds of value that requests hold, each with its checks."""

import re
from typing import Annotated, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
)

from rota.model import size_limits
from rota.model.errors import suggestion
from rota.model.jobs.ids import TaskIds, parse_id
from rota.model.jobs.job import Target
from rota.model.jobs.states import LABELS
from rota.model.wildcards import patterns_in

Item = TypeVar("Item")


def _raw(text: object, info: ValidationInfo) -> bytes:
    """The bytes that the client had. The context is the encoding of its locale."""
    if not isinstance(text, str) or "\0" in text:
        raise ValueError("expected text with no NUL character")
    encoding = info.context or "utf-8"
    try:
        return text.encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        raise ValueError(f"{text[error.start]!a} cannot be written in {encoding}") from None


def _variable_name(name: bytes) -> bytes:
    if not name or b"=" in name:
        raise ValueError(f'"{name.decode(errors="replace")}" cannot be the name of a variable')
    return name


def _target(text: object) -> Target:
    if not isinstance(text, str | int):
        raise ValueError("expected a job id")
    return Target(*parse_id(str(_readable(text))))


def check_array(text: str) -> str:
    return str(TaskIds.parse(text))


def _host_list(patterns: list[str]) -> list[str]:
    size_limits.HOSTS.check(len(patterns), "the list of hosts")
    return patterns


def _state(label: str) -> str:
    if label not in LABELS:
        raise ValueError(f'there is no state "{label}"{suggestion(label, LABELS)}')
    return label


def check_gpus(amount: float) -> float:
    if amount == int(amount):
        return int(amount)
    if not 0.001 <= amount < 1:
        raise ValueError(f"GPUs come whole, or as one part from 0.001 to 0.999, and not {amount}")
    return round(amount, 3)


def _expression(text: str) -> str:
    patterns_in(text)
    return text


def check_queues(text: str) -> str:
    for entry in text.split(",") if text else ():
        queue, at, hosts = entry.partition("@")
        patterns_in(queue or "*" * bool(at))
        patterns_in(hosts if at else "*")
    return text


def check_address(text: str) -> str:
    """Some mailers take a path or a pipe in its place, and the mailer may be root."""
    if not re.fullmatch(r"\w[\w.+=%'-]*(@[\w.-]+)?", text):
        raise ValueError(f"{text!r} is not a mail address")
    return text


def _readable(text: object) -> object:
    if not isinstance(text, str):
        return text
    if "\0" in text:
        raise ValueError("expected text with no NUL character")
    try:
        return text.encode(errors="surrogateescape").decode(errors="replace")
    except UnicodeEncodeError as error:
        raise ValueError(f"{text[error.start]!a} is not a character") from None


Many = Annotated[list[Item], Field(fail_fast=True)]  # a million mistakes cost no more than one
Raw = Annotated[bytes, PlainValidator(_raw)]
Variables = dict[Annotated[Raw, AfterValidator(_variable_name)], Raw]
Id = Annotated[Target, PlainValidator(_target)]
Text = Annotated[str, BeforeValidator(_readable)]
Name = Annotated[str, Field(min_length=1, max_length=512), BeforeValidator(_readable)]
Glob = Annotated[str, Field(max_length=4096), BeforeValidator(_readable)]  # SQLite has a limit
Token = Annotated[str, Field(min_length=1, max_length=128)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Limit = Annotated[float, Field(gt=0, lt=2**37)]
PositiveCount = Annotated[int, Field(ge=1, lt=2**31)]
Moment = Annotated[float, Field(ge=0, lt=2**37)]
State = Annotated[Text, AfterValidator(_state)]
Pattern = Annotated[Name, AfterValidator(_expression)]
Hosts = Annotated[Many[Pattern], AfterValidator(_host_list)]
Paths = Annotated[Many[Raw], Field(max_length=4096)]
Word = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]
Axis = Annotated[tuple[Word, Annotated[Many[Raw], Field(min_length=1)]], Field(strict=False)]
Side = Annotated[int, Field(ge=0, lt=2**16)]
Wants = Annotated[Many[Annotated[tuple[Name, Name], Field(strict=False)]], Field(max_length=256)]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
