"""Defines the keys of `rota.yaml` for checkpoints, containers and virtual machines."""

import shlex
from typing import Annotated, Literal

from pydantic import AfterValidator, model_validator

from rota.config.value_types import (
    Duration,
    FullPath,
    OneOrMore,
    PositiveDuration,
    Section,
    ShellLine,
)
from rota.model.errors import Invalid
from rota.model.jobs import kinds
from rota.model.units import parse_signal


def _signal_name(word: str) -> str:
    return parse_signal(word).name.removeprefix("SIG")


def _words(line: str) -> str:
    if not shlex.split(line):
        raise Invalid("it must not be empty")
    return line


def _with_image(line: str) -> str:
    if "{image}" not in line:
        raise Invalid("the command must contain {image}, as in: apptainer exec {image}")
    return line


_Occasions = Annotated[list[Literal["suspend", "drain", "loss"]], OneOrMore]
CommandWords = Annotated[ShellLine, AfterValidator(_words)]
ContainerWrapper = Annotated[CommandWords, AfterValidator(_with_image)]


class CheckpointEnvironment(Section):
    signal: Annotated[str, AfterValidator(_signal_name)] | None = None
    command: ShellLine | None = None
    migrate_command: ShellLine | None = None
    restart_command: ShellLine | None = None
    clean_command: ShellLine | None = None
    interval: PositiveDuration | None = None
    when: _Occasions = ["suspend", "drain", "loss"]
    grace: Duration = kinds.CheckpointEnvironment().grace
    folder: FullPath | None = None

    @model_validator(mode="after")
    def _has_signal_or_command(self) -> "CheckpointEnvironment":
        if self.signal and self.command:
            raise Invalid("a checkpoint is taken by a signal or by a command; give one of them")
        if self.interval and not (self.signal or self.command):
            raise Invalid("an interval needs a signal or a command")
        return self
