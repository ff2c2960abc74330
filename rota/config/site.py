"""The keys of `rota.yaml`, and what their values may be."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from rota.config.document import Document, Path
from rota.model.errors import Invalid, suggestion
from rota.model.settings import JobSettings, SchedulerSettings, Settings, ShareSettings
from rota.model.units import format_duration, parse_duration


def _from_text(parse: Callable[[str], object]) -> BeforeValidator:
    """Values from a file are text. Others come from settings that were checked before."""
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


def _above_zero(value: float) -> float:
    if value <= 0:
        raise ValueError("it must be more than 0")
    return value


def _at_most_ten_seconds(value: float) -> float:
    if value > 10:
        raise ValueError("it must be at most 10s")
    return value


Duration = Annotated[
    float,
    _from_text(parse_duration),
    PlainSerializer(lambda seconds: format_duration(seconds, exact=True)),
]
PositiveDuration = Annotated[Duration, AfterValidator(_above_zero)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, value: object) -> object:
        return {} if value is None else value


class _Scheduler(_Section):
    look_ahead: Annotated[Duration, AfterValidator(_at_most_ten_seconds)] = (
        SchedulerSettings().look_ahead
    )
    host_grace: PositiveDuration = SchedulerSettings().host_grace


class _Jobs(_Section):
    kill_grace: Duration = JobSettings().kill_grace


class _Shares(_Section):
    half_life: PositiveDuration = ShareSettings().half_life


class _Site(_Section):
    scheduler: _Scheduler = _Scheduler()
    jobs: _Jobs = _Jobs()
    shares: _Shares = _Shares()


def read_settings(content: bytes, name: str) -> Settings:
    """Raises `Invalid` with a line for each mistake."""
    document = Document(content, name)
    try:
        site = _Site.model_validate(document.value)
    except ValidationError as error:
        raise Invalid("\n".join(_explain(document, each) for each in error.errors())) from None
    return msgspec.convert(_plain(site), Settings)


def present(settings: Settings) -> dict[str, Any]:
    """Every key: as `values` for JSON, and as `yaml` that reads back as the same settings."""
    values = msgspec.to_builtins(settings)
    text = yaml.safe_dump(_Site.model_validate(values).model_dump(), sort_keys=False)
    return {"values": values, "yaml": text}


def _plain(value: Any) -> Any:
    """Like `model_dump`, but with durations left as numbers."""
    if isinstance(value, BaseModel | dict):
        return {key: _plain(item) for key, item in dict(value).items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _explain(document: Document, error: ErrorDetails) -> str:
    path: Path = error["loc"]
    place = document.place(path)
    match error["type"]:
        case "extra_forbidden":
            path, key = path[:-1], str(path[-1])
            problem = f'unknown key "{key}"{suggestion(key, _keys_at(path))}'
        case "value_error":
            problem = str(error["ctx"]["error"])
        case "model_type":
            problem = f"expected keys with values, such as {_keys_at(path)[0]}: ..."
        case _ if error["input"] is None:
            problem = "the value is missing"
        case _:
            problem = error["msg"].replace("Input should be", "expected")
    return ": ".join(filter(None, [place, ".".join(map(str, path)), problem]))


def _keys_at(path: Path) -> list[str]:
    section: Any = _Site
    for key in path:
        section = section.model_fields[key].annotation
    return list(section.model_fields)
