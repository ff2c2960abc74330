"""What a job can be besides a plain command. One job may be several of these at once."""

from msgspec import Struct

from rota.model.files.staged_paths import scheme_of
from rota.model.units import Moment, Seconds


class _Terms(Struct, frozen=True, omit_defaults=True):
    pass


class Deferral(_Terms, frozen=True):
    at: Moment
    window: Seconds  # how late it may start
    is_over: bool = False  # what starts from now on was released or requeued, and does not wait

    @property
    def deadline(self) -> Moment:
        return self.at + self.window


class Staging(_Terms, frozen=True):
    """Names are relative both to the job's folder on `host` and to the one that it runs in."""

    host: str  # the submitter's
    inputs: tuple[tuple[bytes, bytes], ...] = ()  # a path or URL, and the name that it gets
    outputs: tuple[tuple[bytes, bytes | None], ...] = ()  # a pattern, and perhaps a URL for it
    secret: tuple[bytes, ...] = ()  # patterns for the names to encrypt
    key: bytes = b""  # the owner's public key on `host`

    @property
    def schemes(self) -> set[str]:
        places = [*(source for source, _ in self.inputs), *(url for _, url in self.outputs)]
        return {scheme for place in places if place and (scheme := scheme_of(place))}


class CheckpointEnvironment(_Terms, frozen=True, omit_defaults=False):
    signal: str | None = None
    command: str | None = None
    migrate_command: str | None = None
    restart_command: str | None = None
    clean_command: str | None = None
    interval: Seconds | None = None
    when: tuple[str, ...] = ("suspend", "drain", "loss")
    grace: Seconds = 30.0
    folder: str | None = None


class Checkpointing(_Terms, frozen=True):
    name: str
    environment: CheckpointEnvironment = CheckpointEnvironment()  # as it was at admission


class Java(_Terms, frozen=True):
    class_path: tuple[bytes, ...] = ()


class VirtualMachine(_Terms, frozen=True):
    boot: str  # disk or kernel
    launcher: str | None = None  # the site's


class Container(_Terms, frozen=True):
    image: bytes
    wrapper: str = ""  # the site's


class Tool(_Terms, frozen=True):
    line: bytes
    goes_first: bool = False


class Terminal(_Terms, frozen=True):
    """The command's streams lead to the client that calls its host on this channel."""

    channel: str
    size: tuple[int, int] | None = None  # rows and columns; with none it has pipes


class OwnRay(_Terms, frozen=True):
    makes_log_folder: bool = False  # for a job that came over HTTP, whose submitter could not


class Kinds(_Terms, frozen=True):
    deferral: Deferral | None = None
    staging: Staging | None = None
    checkpoint: Checkpointing | None = None
    java: Java | None = None
    vm: VirtualMachine | None = None
    container: Container | None = None
    tool: Tool | None = None
    terminal: Terminal | None = None
    each_host: bool = False
    ray: OwnRay | None = None

    def moves_on(self, occasion: str) -> bool:
        return self.checkpoint is not None and occasion in self.checkpoint.environment.when
