"""Defines the kinds of job besides a plain command. One job may be of several kinds at once."""

from msgspec import Struct, field

from rota.model.files.staged_paths import scheme_of
from rota.model.units import Moment, Seconds


class _KindOptions(Struct, frozen=True, omit_defaults=True):
    pass


class Deferral(_KindOptions, frozen=True):
    at: Moment
    window: Seconds  # how late it may start
    is_waived: bool = field(default=False, name="is_over")  # after a release or requeue

    @property
    def deadline(self) -> Moment:
        return self.at + self.window


class EarlierJob(_KindOptions, frozen=True):
    """The folder on the head that has a remote job's results, and that job's snapshot."""

    results: bytes
    snapshot: bytes


class RemoteFolder(_KindOptions, frozen=True):
    """The folder of a job that was submitted from another machine."""

    snapshot: bytes  # the file on the head that lists what was sent
    client_path: bytes
    origin: bytes  # This differs from `client_path` if another remote job has sent its own copy.
    submitted_at: Moment
    earlier_jobs: tuple[EarlierJob, ...] = ()  # those that it waits for, directly or not


class Staging(_KindOptions, frozen=True):
    """Files to copy. Names are relative to the job's folder on `host`, and to where it runs."""

    host: str  # where the job was submitted
    inputs: tuple[tuple[bytes, bytes], ...] = ()  # a path or URL, and the name that it gets
    outputs: tuple[tuple[bytes, bytes | None], ...] = ()  # a pattern, and perhaps a URL for it
    encrypt_patterns: tuple[bytes, ...] = field(default=(), name="secret")
    key: bytes = b""  # the owner's public key on `host`
    remote: RemoteFolder | None = None

    @property
    def schemes(self) -> set[str]:
        locations = [*(source for source, _ in self.inputs), *(url for _, url in self.outputs)]
        return {scheme for each in locations if each and (scheme := scheme_of(each))}


class CheckpointEnvironment(_KindOptions, frozen=True, omit_defaults=False):
    signal: str | None = None
    command: str | None = None
    migrate_command: str | None = None
    restart_command: str | None = None
    clean_command: str | None = None
    interval: Seconds | None = None
    when: tuple[str, ...] = ("suspend", "drain", "loss")
    grace: Seconds = 30.0
    folder: str | None = None


class Checkpointing(_KindOptions, frozen=True):
    name: str
    environment: CheckpointEnvironment = CheckpointEnvironment()  # as it was at admission


class Java(_KindOptions, frozen=True):
    class_path: tuple[bytes, ...] = ()


class VirtualMachine(_KindOptions, frozen=True):
    boot: str  # disk or kernel
    launcher: str | None = None  # from the site's settings


class Container(_KindOptions, frozen=True):
    image: bytes
    wrapper: str = ""  # from the site's settings


class Tool(_KindOptions, frozen=True):
    line: bytes
    goes_first: bool = False


class Terminal(_KindOptions, frozen=True):
    """Connects the command's standard streams to the client that calls its host on `channel`."""

    channel: str
    size: tuple[int, int] | None = None  # rows and columns, or None for plain pipes


class JobRay(_KindOptions, frozen=True):
    makes_log_folder: bool = False  # for a job that came over HTTP, whose submitter cannot make it


class Kinds(_KindOptions, frozen=True):
    deferral: Deferral | None = None
    staging: Staging | None = None
    checkpoint: Checkpointing | None = None
    java: Java | None = None
    vm: VirtualMachine | None = None
    container: Container | None = None
    tool: Tool | None = None
    terminal: Terminal | None = None
    each_host: bool = False
    ray: JobRay | None = None
