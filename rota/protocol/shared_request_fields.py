"""Defines the groups of fields that several requests share."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rota.model import dialects
from rota.model.errors import Invalid, did_you_mean
from rota.model.views.listings import Scope, Selection
from rota.protocol.field_types import (
    Glob,
    Id,
    MailAddress,
    Many,
    Model,
    Raw,
    State,
    Text,
    Token,
    Variables,
)

_TerminalSide = Annotated[int, Field(ge=0, lt=2**16)]


class RecordFilter(Model):
    """Says which accounting records count."""

    since: float = 0.0
    until: float | None = None
    users: Many[Text] = []
    projects: Many[Text] = []
    queues: Many[Text] = []

    @property
    def scope(self) -> Scope:
        return Scope(**self.model_dump())


class JobSelector(Model):
    """Says which jobs a request is about."""

    ids: Many[Id] | None = None
    users: Many[Text] = []
    names: Many[Glob] = []
    states: Many[State] = []
    mine: bool = False
    all: bool = False
    ended_after: float = 0.0

    def selection(self, caller: str) -> Selection:
        users = [*self.users, caller] if self.mine else self.users
        return Selection(self.ids, users, self.names, self.states, self.all, self.ended_after)


class TerminalFields(Model):
    """Connects an interactive job to the client that listens on `channel`."""

    channel: Token
    size: Annotated[tuple[_TerminalSide, _TerminalSide], Field(strict=False)] | None


class DialectFields(Model):
    """Holds the extra fields of a job that came through another scheduler's command."""

    name: Text
    origin: Text  # The dialect's own record of the job, which the core stores and never reads.
    variables: Variables
    stdin: Raw | None
    notify: bool
    rerunnable: bool
    mail_on: Annotated[str, Field(pattern="^[abes]*$")]
    mail_to: Many[MailAddress]

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if self.name not in (known := dialects.DIALECTS.values()):
            raise Invalid(f'there is no dialect "{self.name:.40}"{did_you_mean(self.name, known)}')
        dialects.hook(self.name, "stored_options").check(self.origin)
        return self


class NewLaunch(Model):
    """Replaces the command and the files of a job that a dialect has submitted."""

    command: Annotated[Many[Raw], Field(min_length=1)]
    interpreter: Many[Raw]
    cwd: Raw
    stdout: Raw | None
    stderr: Raw | None
    dialect: DialectFields
