"""Describes how to launch a job's tasks. Launches, scripts and environments are stored by digest.

Arguments, paths and variables are bytes, as they are to the kernel.
"""

from hashlib import blake2b

from msgspec import Struct, field

from rota.model.jobs import sweeps

Environment = dict[bytes, bytes]


class Launch(Struct, frozen=True, omit_defaults=True):
    command: tuple[bytes, ...]  # with a script: its path at submission, then its arguments
    cwd: bytes
    environment: bytes  # a digest
    umask: int
    stdout: bytes | None = None
    stderr: bytes | None = None  # None: where stdout goes
    script: bytes | None = None  # a digest
    interpreter: tuple[bytes, ...] = ()
    attachments: dict[str, bytes] = field(default_factory=dict)  # digests, by name
    sweep: tuple[tuple[str, tuple[bytes, ...]], ...] = ()
    table_columns: int = 0  # how many of the sweep's first names come from --each-row
    snapshot: bytes | None = None  # the copy of `cwd` that the job runs in
    # A native job follows rota's rules, and not a dialect's: {job} and {task} are filled in its
    # arguments, and its script sees itself under the path that it was submitted from.
    is_native: bool = False
    filled_variables: tuple[bytes, ...] = ()  # the names from --env, which may have placeholders
    # The remaining fields are only for a job that was submitted through a dialect.
    origin: str | None = None  # the dialect's own record of the job, which the core never reads
    dialect: str = "gridengine"  # Stored launches rely on this default.
    variables: Environment = field(default_factory=dict)  # added to the environment
    stdin: bytes | None = None

    @property
    def digests(self) -> list[bytes]:
        """Returns the digests of the blobs that a host needs besides the launch itself."""
        return list(filter(None, [self.environment, self.script, *self.attachments.values()]))

    def values_of_task(self, task: int | None) -> dict[str, bytes]:
        return sweeps.values_of_task(self.sweep, task or 1, self.table_columns)


def digest(content: bytes) -> bytes:
    return blake2b(content, digest_size=20).digest()
