"""Defines the groups of fields that several requests share."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rota.model import dialects
from rota.model.errors import Invalid, did_you_mean
from rota.model.views.listings import Scope, Selection
from rota.protocol.field_types import (
    Count,
    Digest,
    FileName,
    Glob,
    Id,
    MailAddress,
    Many,
    Model,
    Name,
    Position,
    PositiveCount,
    Raw,
    RelativePath,
    State,
    Text,
    Token,
    Variables,
)

_TerminalSide = Annotated[int, Field(ge=0, lt=2**16)]
_Amount = Annotated[float, Field(ge=0, lt=2**62)]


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
    projects: Many[Text] = []
    gpus: bool = False
    mine: bool = False
    all: bool = False
    ended_after: float = 0.0

    def selection(self, caller: str) -> Selection:
        users = [*self.users, caller] if self.mine else self.users
        return Selection(
            self.ids,
            users,
            self.names,
            self.states,
            self.all,
            self.ended_after,
            self.projects,
            self.gpus,
        )


class TerminalFields(Model):
    """Connects an interactive job to the client that listens on `channel`."""

    channel: Token
    size: Annotated[tuple[_TerminalSide, _TerminalSide], Field(strict=False)] | None


class RemoteFields(Model):
    """Marks a job from another machine. It gets a login's variables besides those that it names.

    With a `snapshot`, the job runs in a copy of that, `cwd` is the client's own folder, and what
    the job writes goes to a folder on the head that is named `results`. Without one, `cwd` is a
    folder of the cluster, and may be relative to the user's home folder.
    """

    snapshot: FileName | None = None
    results: FileName | None = None
    origin: Raw | None = None  # If `cwd` is itself a job's copy of a folder, this is the original.

    @model_validator(mode="after")
    def _check_results(self) -> Self:
        if (self.snapshot is None) != (self.results is None):
            raise Invalid("remote: give both `snapshot` and `results`, or neither")
        return self


class SnapshotFile(Model):
    name: RelativePath
    digest: Digest
    mode: Annotated[int, Field(ge=0, le=0o777)] = 0o644
    modified_ns: Position = 0


class FilePart(Model):
    """Describes a part of the file whose SHA-256 is `digest`. Parts are sent in order."""

    digest: Digest
    offset: Count = 0
    size: Count
    is_last: bool = True


class DialectFields(Model):
    """Holds the extra fields of a job that came through another scheduler's command."""

    name: Text
    origin: Text  # The dialect's own record of the job, which the core stores and never reads.
    variables: Variables
    stdin: Raw | None
    notify: bool
    rerunnable: bool
    mail_on: Annotated[str, Field(pattern="^[abefos]*$")]  # `RerunAndMail` explains these.
    mail_to: Many[MailAddress]
    has_error_state: bool = True
    reserves_task_numbers: bool = False  # as in `JobSpec`

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if self.name not in (known := dialects.DIALECTS.values()):
            raise Invalid(f'there is no dialect "{self.name:.40}"{did_you_mean(self.name, known)}')
        dialects.hook(self.name, "stored_options").check(self.origin)
        return self


class StepFields(Model):
    """Has the fields of a `StepRequest`."""

    name: Name
    ranks: PositiveCount | None = None
    rank_cpus: PositiveCount | None = None
    ranks_per_host: PositiveCount | None = None
    host_count: PositiveCount | None = None
    hosts: Many[Name] = []
    excluded_hosts: Many[Name] = []
    gpus: Count = 0
    rank_gpus: Count = 0
    overlap: bool = False


class StepEndFields(Model):
    """Says how a step has ended, and what its ranks have used."""

    is_cancelled: bool
    exit_code: Annotated[int, Field(ge=0, le=255)] | None = None
    signal: Annotated[int, Field(ge=1, le=64)] | None = None
    user_cpu: _Amount = 0.0
    system_cpu: _Amount = 0.0
    max_rss: Annotated[int, Field(ge=0, lt=2**62)] = 0


class NewLaunch(Model):
    """Replaces the command and the files of a job that a dialect has submitted."""

    command: Annotated[Many[Raw], Field(min_length=1)]
    interpreter: Many[Raw]
    cwd: Raw
    stdout: Raw | None
    stderr: Raw | None
    dialect: DialectFields
