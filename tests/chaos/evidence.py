"""What a run leaves behind: the users' diary, the tasks' marks, and rota's own account."""

import os
import re
import time
from pathlib import Path

from msgspec import Struct, field, json

DIARY, MARKS, STRIKES = "diary.jsonl", "marks", "faults.jsonl"
ACCOUNT, LEFTOVERS = "account.json", "leftovers.json"


class Request(Struct, frozen=True, tag=True):
    """Written before a job is submitted. Its label is an argument of the job, and unique."""

    label: str
    tasks: int = 1
    hosts: int = 1
    cpus: int = 1
    retries: int = 0
    may_rerun: bool = False
    hold: bool = False
    after: int | None = None
    after_any: int | None = None
    after_each: int | None = None


class Printed(Struct, frozen=True, tag=True):
    label: str
    job: int


class Control(Struct, frozen=True, tag=True):
    """Written before a job is cancelled, held or released."""

    action: str
    job: int
    at: float


Entry = Request | Printed | Control


class Run(Struct):
    """One execution of the task's script, by its own marks."""

    label: str
    job: int
    task: int  # 0 outside an array
    rank: int
    host: str
    began: float
    ended: float | None = None
    status: int | None = None


class Strike(Struct, frozen=True):
    kind: str
    host: str
    at: float
    seconds: float


class Record(Struct):
    job: int
    task: int | None
    host: str
    cpus: int
    started_at: float
    ended_at: float
    state: str
    exit_code: int | None
    reason: str | None


class Task(Struct):
    state: str
    attempts: int


class Job(Struct):
    label: str
    tasks: dict[int, Task]


class Account(Struct):
    """What rota says once the cluster has settled."""

    jobs: dict[int, Job]
    records: list[Record]
    billed_attempts: int
    billed_slot_seconds: float
    share_usage: float


class Evidence(Struct):
    slots: int  # of each host
    diary: list[Entry]
    runs: list[Run]
    account: Account
    strikes: list[Strike] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)  # of rota's daemons and the users, by path

    @classmethod
    def read(cls, folder, slots):
        return cls(
            slots,
            read_lines(folder / DIARY, Entry),
            read_marks((folder / MARKS).read_text()),
            json.decode((folder / ACCOUNT).read_bytes(), type=Account),
            read_lines(folder / STRIKES, Strike),
            json.decode((folder / LEFTOVERS).read_bytes()),
            {
                str(path): path.read_text(errors="replace")
                for path in folder.glob("*/logs/*.log")
                if not path.name.startswith("supervisor")  # which has Ray's complaints
            },
        )

    def entries(self, kind):
        return [each for each in self.diary if isinstance(each, kind)]


def append(path, entry):
    """In one write, so that the lines of several processes do not mix."""
    with open(path, "ab", buffering=0) as file:
        file.write(json.encode(entry) + b"\n")


def await_line(path, pattern, timeout, *, from_start=False):
    """Says whether such a line was added to the file in time."""
    deadline = time.monotonic() + timeout
    with open(path) as file:
        file.seek(0, os.SEEK_SET if from_start else os.SEEK_END)
        while time.monotonic() < deadline:
            if re.search(pattern, file.read(), re.MULTILINE):
                return True
            time.sleep(0.005)
    return False


def read_lines(path, kind):
    return json.Decoder(kind).decode_lines(Path(path).read_bytes())


def read_marks(text):
    """The mark of an end repeats that of its start, and adds the time and the status."""
    runs, unended = [], {}
    for line in text.splitlines():
        label, job, task, rank, host, began, *end = line.split()
        start = label, int(job), int(task), int(rank), host, float(began)
        if end:
            run = unended.pop(start)
            run.ended, run.status = float(end[0]), int(end[1])
        else:
            runs.append(run := Run(*start))
            unended[start] = run
    return runs
