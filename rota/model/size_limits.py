"""Limits the size of one job, request or file. `docs/limits.md` has the same table."""

from __future__ import annotations

from rota.model.errors import Invalid
from rota.model.units import format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

_WORD_OVERHEAD = 9  # The kernel counts a pointer and a NUL with each argument and variable.


class SizeLimit:
    def __init__(self, most: int, unit: str | None, advice: str) -> None:
        """With no `unit`, the limit is in bytes."""
        self.maximum = most
        self._unit = unit
        self._advice = advice

    def __str__(self) -> str:
        return f"{self.maximum:,} {self._unit}" if self._unit else format_size(self.maximum)

    def error_message(self, subject: str) -> str:
        return f"{subject} is over the limit of {self}; {self._advice}"

    def check(self, amount: int, subject: str) -> None:
        if amount > self.maximum:
            raise Invalid(self.error_message(subject))


SCRIPT = SizeLimit(8 << 20, None, "keep data in separate files, or run it in place as a shell line")
# Linux starts no program with a longer word, or with more than 2M in all under the usual stack
# limit. COMMAND leaves part of the 2M for the variables that rota sets.
WORD = SizeLimit((128 << 10) - 1, "bytes", "pass it in a file")
COMMAND = SizeLimit(1920 << 10, None, "pass long lists in a file, and unset large variables")
ATTACHMENTS = SizeLimit(100 << 20, None, "pass large data in files")
# Ray passes the runtime environment to each worker as one argument, with additions of its own.
RUNTIME_ENV = SizeLimit(100 << 10, None, "pass large values in files")

ARRAY = SizeLimit(100_000_000, "tasks", "split it into several jobs")
RANGES = SizeLimit(100_000, "ranges", "split it into several jobs")
SWEEP = SizeLimit(10_000_000, "tasks", "split it into several jobs")
LIST_FILE = SizeLimit(8 << 20, None, "split it")
DEPENDENCIES = SizeLimit(50_000, "jobs", "wait for an array, or through a job for each part")
HOSTS = SizeLimit(10_000, "patterns", "use wildcards or a host group")

YAML_FILE = SizeLimit(4 << 20, None, "name hosts and users by patterns and groups")
YAML_DEPTH = SizeLimit(64, "levels", "look for a missing bracket")
YAML_VALUES = SizeLimit(1_000_000, "values", "use fewer aliases")
YAML_TEXT = SizeLimit(32 << 20, None, "use fewer aliases")

REQUEST = SizeLimit(16 << 20, None, "split it")
HTTP_REQUEST = SizeLimit(1 << 20, None, "upload large data as a package")
PAYLOAD = SizeLimit(1 << 30, None, "pass large data in files")
CONNECTIONS = SizeLimit(2048, "connections", "wait for many jobs with one command")
IN_FLIGHT = SizeLimit(4 << 30, None, "send fewer large requests at once")
ANONYMOUS_CONNECTIONS = SizeLimit(1024, "connections", "send a request with a token")
HTTP_RATE = SizeLimit(200, "requests a second", "wait a moment, and send it again")
TOKENS = SizeLimit(100, "tokens", "revoke some")

REMOTE_FOLDER = SizeLimit(1 << 30, None, "keep large data on the cluster")
REMOTE_FILES = SizeLimit(20_000, "files", "put those that the job does not need in .gitignore")
REMOTE_DEPENDENCIES = SizeLimit(1000, "remote jobs", "use an array, or --remote-cwd")
UPLOAD = SizeLimit(4 << 20, None, "send it in several parts")


def check_command(lengths: Iterable[int], environment: Mapping[bytes, bytes]) -> None:
    """Refuses a command that the kernel would refuse at its start, given its arguments' lengths."""
    total = 0
    for position, length in enumerate(lengths):
        if length > WORD.maximum:
            raise Invalid(WORD.error_message(f"argument {position} of the command"))
        total += length + _WORD_OVERHEAD
    for name, value in environment.items():
        if (size := len(name) + 1 + len(value)) > WORD.maximum:
            raise Invalid(WORD.error_message(f"the variable {name[:100].decode(errors='replace')}"))
        total += size + _WORD_OVERHEAD
    COMMAND.check(total, "the command with its environment")
