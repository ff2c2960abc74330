"""The types of the fields of requests, each with the checks that the gateway makes."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
)

from rota.model.errors import Invalid, did_you_mean
from rota.model.files.staged_paths import for_display, stays_inside
from rota.model.jobs.ids import parse_id
from rota.model.jobs.job import Target
from rota.model.jobs.states import LABELS
from rota.model.mail_addresses import is_mail_address
from rota.model.views import usage_keys
from rota.protocol.options import table
from rota.protocol.options.table import ALL_OPTIONS, Option, flag

Item = TypeVar("Item")

_LONGEST_MESSAGE = 1000  # A message may quote the value, which can be very long.


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def _client_bytes(text: object, encoding: str) -> bytes:
    """Returns the bytes that the client had, given the encoding of its locale."""
    if not isinstance(text, str) or "\0" in text:
        raise ValueError("expected text with no NUL character")
    try:
        return text.encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        raise ValueError(f"{text[error.start]!a} cannot be written in {encoding}") from None


def _valid_unicode(text: object) -> object:
    """Replaces the bytes that are not UTF-8, so that the text can be stored and shown."""
    if not isinstance(text, str):
        return text
    if "\0" in text:
        raise ValueError("expected text with no NUL character")
    try:
        return text.encode(errors="surrogateescape").decode(errors="replace")
    except UnicodeEncodeError as error:
        raise ValueError(f"{text[error.start]!a} is not a character") from None


def _variable_name(name: bytes) -> bytes:
    if not name or b"=" in name:
        raise ValueError(f'"{name.decode(errors="replace")}" cannot be the name of a variable')
    return name


def _relative_path(name: bytes) -> bytes:
    if not stays_inside(name):
        raise ValueError(f'"{for_display(name):.200}" is not a path inside the folder')
    return os.path.normpath(name)


def _target(text: object) -> Target:
    if not isinstance(text, str | int):
        raise ValueError("expected a job id")
    return Target(*parse_id(str(_valid_unicode(text))))


def _state(label: str) -> str:
    if label not in LABELS:
        raise ValueError(f'there is no state "{label}"{did_you_mean(label, LABELS)}')
    return label


def _mail_address(text: str) -> str:
    if not is_mail_address(text):
        raise ValueError(f"{text!r} is not a mail address")
    return text


def checked_value(option: Option, value: object, encoding: str = "utf-8") -> object:
    """Checks an option's value, and returns it as a job stores it. Raises `ValueError`."""

    def stored(part: object) -> object:
        if isinstance(part, list | tuple):
            return tuple(map(stored, part))
        if isinstance(part, str):
            return _client_bytes(part, encoding) if option.as_bytes else _valid_unicode(part)
        return part

    return stored(option.read(value))


def _options_from(known: Mapping[str, Option], purpose: str) -> PlainValidator:
    """Checks a mapping of options with the readers in the table of options."""

    def check(given: object, info: ValidationInfo) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise Invalid("options: expected a mapping of names to values")
        values, encoding = {}, str(info.context)
        for name, value in given.items():
            if (option := known.get(name)) is None:
                raise Invalid(f"{flag(name)!a:.100} has no meaning for {purpose}")
            try:
                values[name] = None if value is None else checked_value(option, value, encoding)
            except ValueError as error:
                message = str(error).encode(errors="replace").decode()
                raise Invalid(f"{flag(name)}: {message[:_LONGEST_MESSAGE]}") from None
        return values

    return PlainValidator(check)


def _schema_of(known: Mapping[str, Option]) -> WithJsonSchema:
    """Describes options for OpenAPI. A value may be written as on the command line."""
    properties = {name: {"description": option.help} for name, option in known.items()}
    return WithJsonSchema(
        {"type": "object", "properties": properties, "additionalProperties": False}
    )


Many = Annotated[list[Item], Field(fail_fast=True)]  # A million mistakes cost no more than one.
Raw = Annotated[
    bytes,
    PlainValidator(lambda text, info: _client_bytes(text, info.context)),
    WithJsonSchema({"type": "string"}),
]
RelativePath = Annotated[Raw, AfterValidator(_relative_path)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]  # SHA-256
FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Variables = dict[Annotated[Raw, AfterValidator(_variable_name)], Raw]
Id = Annotated[Target, PlainValidator(_target), WithJsonSchema({"type": ["string", "integer"]})]
Text = Annotated[str, BeforeValidator(_valid_unicode)]
Name = Annotated[str, Field(min_length=1, max_length=512), BeforeValidator(_valid_unicode)]
Glob = Annotated[str, Field(max_length=4096), BeforeValidator(_valid_unicode)]  # SQLite's limit
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]
MailAddress = Annotated[Name, AfterValidator(_mail_address)]
Token = Annotated[str, Field(min_length=1, max_length=128)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
PositiveCount = Annotated[int, Field(ge=1, lt=2**31)]
Position = Annotated[int, Field(ge=0, lt=2**63)]
State = Annotated[Text, AfterValidator(_state)]
UsageKey = Annotated[Text, AfterValidator(usage_keys.read_key)]

_SENT_WITH_A_JOB = {name: option for name, option in ALL_OPTIONS.items() if not option.on_client}
_Values = dict[str, Any]
JobOptions = Annotated[
    _Values, _options_from(_SENT_WITH_A_JOB, "a job"), _schema_of(_SENT_WITH_A_JOB)
]
AlterOptions = Annotated[
    _Values,
    _options_from(table.ALTER_OPTIONS, "a job that exists"),
    _schema_of(table.ALTER_OPTIONS),
]
ReservationOptions = Annotated[
    _Values,
    _options_from(table.RESERVATION_OPTIONS, "a reservation"),
    _schema_of(table.RESERVATION_OPTIONS),
]
