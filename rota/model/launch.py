"""How to launch a job's tasks. It is stored once, by digest, like the script and environment.

Arguments, paths and variables are bytes, as they are to the kernel.
"""

from hashlib import blake2b

from msgspec import Struct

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


def digest(content: bytes) -> bytes:
    return blake2b(content, digest_size=20).digest()
