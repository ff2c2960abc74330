"""The keys of `rota.yaml`, and what their values may be."""

from typing import Annotated, Any, get_args

import msgspec
import yaml
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails

from rota.config.document import Document, Path
from rota.config.values import (
    Duration,
    Folder,
    Interval,
    Name,
    OrNothing,
    PositiveDuration,
    Section,
    Size,
    between,
)
from rota.model.errors import Invalid, suggestion
from rota.model.settings import (
    DEFAULT_QUEUE,
    ExecutionSettings,
    JobSettings,
    SchedulerSettings,
    Sensor,
    Settings,
    ShareSettings,
)


class _Scheduler(Section):
    look_ahead: Annotated[Duration, between(0, 10)] = SchedulerSettings().look_ahead
    host_grace: PositiveDuration = SchedulerSettings().host_grace


class _Jobs(Section):
    kill_grace: Duration = JobSettings().kill_grace
    tell_waste_after: Duration = JobSettings().tell_waste_after


class _Sensor(Section):
    command: Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
    interval: Interval = Sensor("").interval
    timeout: PositiveDuration = Sensor("").timeout


class _Execution(Section):
    sample_interval: Interval = ExecutionSettings().sample_interval
    cgroups: bool = ExecutionSettings().cgroups
    reprioritize: bool = ExecutionSettings().reprioritize
    scratch: Folder | None = None
    sensors: Annotated[list[_Sensor], OrNothing] = []


class _Queue(Section):
    default_time: PositiveDuration | None = None
    default_cpu_time: PositiveDuration | None = None
    default_memory: Size | None = None


class _Shares(Section):
    half_life: PositiveDuration = ShareSettings().half_life


class _Site(Section):
    scheduler: _Scheduler = _Scheduler()
    jobs: _Jobs = _Jobs()
    execution: _Execution = _Execution()
    queues: Annotated[dict[Name, _Queue], Field(min_length=1)] = {DEFAULT_QUEUE: _Queue()}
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
        case "bool_parsing":
            problem = "expected true or false"
        case "too_short" | "string_too_short":
            problem = "it must not be empty"
        case _ if error["input"] is None or error["type"] == "missing":
            problem = "the value is missing"
        case _:
            problem = error["msg"].replace("Input should be", "expected")
    return ": ".join(filter(None, [place, ".".join(map(str, path)), problem]))


def _keys_at(path: Path) -> list[str]:
    section: Any = _Site
    for key in path:
        inner = get_args(section)  # of a list or a mapping
        section = inner[-1] if inner else section.model_fields[key].annotation
    return list(section.model_fields)
