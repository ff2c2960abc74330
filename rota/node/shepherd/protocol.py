"""The messages between a keeper and a shepherd: a length, then a value in `marshal` format.

`marshal` is built into the interpreter, so a shepherd needs no import for it. Both ends are
rota's own processes, but an upgrade can leave them of different releases. A shepherd runs a task
only for a keeper of its own `VERSION`. A keeper adopts the shepherds of any version up to its own.
"""

from __future__ import annotations

import marshal
import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NotRequired, TypedDict

    class Setting(TypedDict):
        """What the tasks of one launch have in common."""

        command: list[bytes]
        cwd: bytes
        environment: dict[bytes, bytes]
        umask: int

    class Output(TypedDict):
        path: str
        is_named_by_rota: bool  # so on the first run, a file of that name is another job's
        makes_folder: bool
        name_inside: str | None  # for when the path turns out to be a folder

    # After so long a run: a signal to warn with, or None to end the task; a reason; its words.
    Alarm = tuple[float, int | None, str, str]
    Outcome = tuple[int | None, int | None, str | None, str]  # exit code, signal, reason, words
    Identity = tuple[int, int, tuple[int, ...]]  # a uid, a gid and further groups
    GroupFields = tuple[int, str, str | None]

    class Starter(TypedDict):
        """The program that does the work of a task's kinds."""

        command: list[bytes]  # it takes the step as one more word
        steps: list[str]  # those of "before", "run", "after" and "last" that it is needed for
        cwd: bytes | None  # in place of the job's folder
        folders: list[str]  # to make, once the scratch folder is there
        grace: float  # to save a checkpoint in

    class Run(TypedDict):
        version: int
        attempt: int
        order: bytes  # kept for a later keeper; it means nothing to the shepherd
        setting: bytes | None  # a marshalled Setting; None if it is the same as last time
        identity: Identity | None  # unless it is the shepherd's own
        command: list[bytes] | None  # in place of the setting's
        variables: dict[bytes, bytes]
        stdout: Output
        stderr: Output | None
        stdin: str | None
        rerun: bool
        must_not_exist: tuple[str, str] | None  # a path, and why the task cannot start if it does
        beside_copy: tuple[bytes, bytes] | None  # a script's copy, and a folder for files beside it
        lease: tuple[str, float, str] | None  # its file, its length, and the words for its end
        notify: bool
        scratch: str
        cores: list[int]
        memory_ceiling: int
        out_of_memory: str  # the words for a task that the kernel kills at that ceiling
        alarms: list[Alarm]
        kill_grace: float
        files: dict[str, bytes]  # to put in its scratch folder
        scripts: tuple[str | None, str | None, float] | None  # a prolog, an epilog, their time-out
        starter: Starter | None

    class Result(TypedDict):
        started_at: float
        ended_at: float
        exit_code: int | None
        signal: int | None
        reason: str | None
        detail: str
        user_cpu: float
        system_cpu: float
        max_rss: int
        read_bytes: int
        written_bytes: int
        suspended_seconds: float
        suspended_since: float | None  # by the monotonic clock
        out_of_memory: bool
        queue_fault: str | None
        warned: NotRequired[tuple[str, int]]  # the reason and signal of the latest warning

    class Spawning(TypedDict):
        """A shepherd is at its task's folder, output or program, any of which may hang."""

        since: float  # by the monotonic clock
        deadline: float
        outcome: Outcome  # if the deadline passes

    class Status(TypedDict, total=False):
        """What a shepherd keeps on disk: for the keeper's samples, and for when either dies."""

        version: int
        shepherd: int
        boot: str
        cgroup: GroupFields | None
        attempt: int
        order: bytes
        scratch: str
        error_file: str
        spare: str | None  # the scratch folder that the last task left empty
        identity: Identity | None
        cores: list[int]
        oom_kills_before: int
        started: float  # by the monotonic clock
        spawning: Spawning | None
        pid: int
        since_boot: tuple[float, float]  # the task's pid was born between these
        reaped: Result  # so far
        result: Result


VERSION = 2  # what has none is of version 1
STATUS_ROOM = 8192  # a status file has this size from the start, so that a full disk leaves it be

# A starter ignores the signals that are meant for its task, and is told things by these.
ENDING, MIGRATE = signal.SIGRTMIN + 1, signal.SIGRTMIN + 2
VERDICT = 3  # the descriptor on which it may give a reason: a code, a space and a message

# $0 is the copy of a script, and $1 a folder to make for what the task has written beside that.
KEEP_BESIDE_COPY = """
PATH=$(command -p getconf PATH) number=1
while [ -e "$1.~$number~" ]; do number=$((number + 1)); done
[ ! -e "$1" ] || mv "$1" "$1.~$number~" || exit
cp -R "${0%/*}" "$1" && rm "$1/${0##*/}" &&
    printf 'rota: what the job wrote beside its script is kept in %s\\n' "$1" >&2
"""
# A shell line that ends its stderr with the line in $0. It starts a new line first, if need be.
LAST_LINE = """
[ -f /dev/stderr ] && [ -n "$(command -p tail -c 1 /dev/stderr)" ] && echo >&2
printf 'rota: %s\\n' "$0" >&2
"""
_FORMAT = 4  # fixed, so that a keeper under a newer Python can adopt older shepherds


def dump(value: Any) -> bytes:
    return marshal.dumps(value, _FORMAT)


def pack(value: object) -> bytes:
    body = dump(value)
    return len(body).to_bytes(4, "big") + body


def unpack(buffer: bytearray) -> list[Any]:
    """Take the whole messages off the front of a buffer."""
    return [marshal.loads(body) for body in take_frames(buffer)]


def first(content: bytes) -> Any:
    """The message that a file starts with, or None. What follows it is left over from before."""
    size = int.from_bytes(content[:4], "big")
    return marshal.loads(content[4 : 4 + size]) if 0 < size <= len(content) - 4 else None


def take_frames(buffer: bytearray) -> list[bytes]:
    frames, position = [], 0
    while len(buffer) - position >= 4:
        end = position + 4 + int.from_bytes(buffer[position : position + 4], "big")
        if end > len(buffer):
            break
        frames.append(bytes(buffer[position + 4 : end]))
        position = end
    del buffer[:position]
    return frames
