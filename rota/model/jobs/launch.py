"""How to launch a job's tasks. It is stored once, by digest, like the script and environment.

Arguments, paths and variables are bytes, as they are to the kernel.
"""

from hashlib import blake2b

from msgspec import Struct, field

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
    snapshot: bytes | None = None  # the copy of `cwd` that it runs in
    # It follows rota's own rules, and not those of another scheduler's command: {job} and {task}
    # are filled in its words, and its script goes by the path that it was submitted from.
    is_native: bool = False
    filled_variables: tuple[bytes, ...] = ()  # those of --env that may have placeholders
    # The rest is only for a job that was described in another scheduler's terms.
    origin: str | None = None  # the dialect's own record of the job, which the core never reads
    dialect: str = "gridengine"  # whose record that is; stored launches rely on this default
    variables: Environment = field(default_factory=dict)  # on top of the environment
    stdin: bytes | None = None

    @property
    def digests(self) -> list[bytes]:
        """Of all that a host needs besides the launch itself."""
        return list(filter(None, [self.environment, self.script, *self.attachments.values()]))


def digest(content: bytes) -> bytes:
    return blake2b(content, digest_size=20).digest()
