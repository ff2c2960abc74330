"""Defines the messages between a keeper and its shepherds, and a shepherd's status file.

An upgrade can leave the two of different releases, so no key may be renamed. Shepherds import
this module only for type checking, because `typing` is slow to import.
"""

from typing import NotRequired, TypedDict

from rota.node.user_identity import Identity

# An alarm has a run time, a warning signal (None ends the task), a reason code and a message.
Alarm = tuple[float, int | None, str, str]
Outcome = tuple[int | None, int | None, str | None, str]  # exit code, signal, reason code, message
CgroupFields = tuple[int, str, str | None]


class LaunchSettings(TypedDict):
    command: list[bytes]
    cwd: bytes
    environment: dict[bytes, bytes]
    umask: int


class Output(TypedDict):
    path: str
    is_named_by_rota: bool  # If so, a file that exists before the first run is another job's.
    makes_folder: bool
    name_inside: str | None  # the file name to use if the path is a folder
    is_emptied: NotRequired[bool]  # If so, a task's first run empties the file. A dialect sets it.


class Starter(TypedDict):
    command: list[bytes]  # The name of the step is added as the last argument.
    steps: list[str]  # the steps that need a starter, out of "before", "run", "after" and "last"
    cwd: bytes | None  # overrides the job's folder
    folders: list[str]  # These are created after the scratch folder.
    grace: float  # the time allowed for saving a checkpoint


class CgroupLimits(TypedDict):
    """Has the limits besides memory. A cgroup of version 1 enforces only the weight."""

    cpu_weight: float  # The greatest weight is 1.
    processes: int  # 0 for no limit
    cores: list[int]
    denied_devices: list[tuple[int, int]]  # major and minor numbers


class Run(TypedDict):
    """Tells a shepherd to run one task."""

    version: int
    attempt: int
    order: bytes  # the start order, which the shepherd only stores for a later keeper
    setting: bytes | None  # marshalled LaunchSettings, or None to reuse those of the last task
    identity: Identity | None  # None to run as the shepherd's own user
    command: list[bytes] | None  # overrides the command of the launch
    variables: dict[bytes, bytes]
    stdout: Output
    stderr: Output | None
    stdin: str | None
    rerun: bool
    must_not_exist: tuple[str, str] | None  # a path, and the error to report if it exists
    beside_copy: tuple[bytes, bytes] | None  # a script's copy, and where to save files next to it
    lease: tuple[str, float, str] | None  # its file, its duration, and the message for its expiry
    notify: bool
    signal_to: NotRequired[str]  # who gets the warning before the time limit
    # By reason, a dialect's own words for the start of the line that says why rota ended the task.
    last_words: NotRequired[dict[str, str]]
    scratch: str
    cores: list[int]
    memory_ceiling: int
    out_of_memory: str  # the message for a task that the kernel kills at that ceiling
    cgroup_limits: NotRequired[CgroupLimits]  # The keeper adds these, if there is a cgroup.
    alarms: list[Alarm]
    kill_grace: float
    files: dict[str, bytes]  # These are written to the scratch folder.
    scripts: tuple[str | None, str | None, float] | None  # prolog, epilog and their timeout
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
    """Records that a shepherd is opening a task's folder, output or program, which may hang."""

    since: float  # by the monotonic clock
    deadline: float
    outcome: Outcome  # what the keeper reports if the deadline passes


class Status(TypedDict, total=False):
    """A shepherd keeps this on disk, for the keeper's samples and in case either of them dies."""

    version: int
    shepherd: int
    boot: str
    cgroup: CgroupFields | None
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
    since_boot: tuple[float, float]  # The task's first process started between these times.
    reaped: Result  # the result so far
    result: Result
