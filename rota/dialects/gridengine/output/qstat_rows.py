"""The rows of qstat: one for each running task, and one for a job's waiting tasks of each state."""

from __future__ import annotations

import time
from functools import lru_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    Fields = dict[str, Any]

_PAUSES = {1: "s", 2: "S", 4: "S", 8: "T"}
_MARKS = {"is_ending": "d", "is_held": "h", "is_rerun": "R"}
_FIXED_STATES = {"error": "Eqw", "ended": "qw"}
_NO_PARTS = dict.fromkeys(
    ("tickets", "share_tree_tickets", "functional_tickets", "override_tickets", "urgency",
     "resource_urgency", "waiting_urgency", "deadline_urgency", "nurg", "ntckts", "prior", "share"),
    0.0,
)  # fmt: skip


class Row:
    __slots__ = ("at", "job", "parts", "slots", "state", "task", "tasks")

    def __init__(
        self, job: Fields, state: str, tasks: str, task: Fields | None, parts: Fields
    ) -> None:
        self.job, self.state, self.tasks, self.task, self.parts = job, state, tasks, task, parts
        self.at = task["started_at"] if task else job["submitted_at"]
        self.slots = sum(slots for _, slots in task["places"]) if task else job["cpus"]

    @property
    def queue(self) -> str:
        return str(self.task["places"][0][0]) if self.task else ""

    @property
    def name(self) -> str:
        """Clients split rows at blanks, and a job from `rota submit` may have some in its name."""
        name: str = self.job["name"]
        if name.isprintable():  # the only blank that counts as printable is the space
            return name.replace(" ", "_")
        return "".join("_" if c.isspace() else c if c.isprintable() else "?" for c in name)


def rows(answer: Fields, *, each_task: bool) -> list[Row]:
    """Running tasks first, then the waiting ones in the order in which they would start."""
    parts = _priorities(answer["priorities"])
    turn = {key: position for position, key in enumerate(parts)}
    running, waiting = [], []
    for job in answer["jobs"]:
        own = parts.get(job["id"], _NO_PARTS)
        for task in job["running"]:
            running.append(
                Row(
                    job,
                    _running_state(task),
                    "" if task["task"] is None else str(task["task"]),
                    task,
                    own,
                )
            )
        for state, tasks in _waiting(job, each_task):
            waiting.append(
                Row(job, state, tasks, None, own if state in ("qw", "Rq") else _NO_PARTS)
            )
    waiting.sort(
        key=lambda row: (
            turn.get(row.job["id"], len(turn))
            if row.parts is not _NO_PARTS
            else len(turn) + (row.state != "qw")
        )
    )
    return running + waiting


def _running_state(task: Fields) -> str:
    paused = "".join(sorted({letter for flag, letter in _PAUSES.items() if task["pauses"] & flag}))
    return "".join(letter for key, letter in _MARKS.items() if task[key]) + (paused or "r")


def _waiting_state(job: Fields, state: str) -> str:
    if state in _FIXED_STATES:
        return _FIXED_STATES[state]
    is_held = state == "held" or (state == "waiting" and job["waits_for_jobs"])
    return ("h" if is_held else "") + ("Rq" if job["is_rerun"] else "qw")


def _waiting(job: Fields, each_task: bool) -> Iterable[tuple[str, str]]:
    if job["array"] is not None:
        return _waiting_tasks(job, each_task)
    return [(_waiting_state(job, job["queued"][0][0]), "")] if job["queued"] else []


def _waiting_tasks(job: Fields, each_task: bool) -> Iterator[tuple[str, str]]:
    by_state: dict[str, list[list[int]]] = {}
    for state, *span in job["queued"]:
        by_state.setdefault(_waiting_state(job, state), []).append(span)
    for state, spans in by_state.items():
        if each_task:
            yield from (
                (state, str(task))
                for first, last, step in spans
                for task in range(first, last + 1, step)
            )
        else:
            yield state, ",".join(_span(*span) for span in _joined(spans))


def _joined(spans: list[list[int]]) -> list[list[int]]:
    joined = spans[:1]
    for first, last, step in spans[1:]:
        if first == joined[-1][1] + step and step == joined[-1][2]:
            joined[-1] = [joined[-1][0], last, step]
        else:
            joined.append([first, last, step])
    return joined


def _span(first: int, last: int, step: int) -> str:
    if first == last:
        return str(first)
    return f"{first},{last}" if last == first + step else f"{first}-{last}:{step}"


def _priorities(ranked: list[tuple[int, Fields]]) -> dict[int, Fields]:
    """Where the site has set no weights, `prior` is worked out with Grid Engine's usual ones."""
    urgencies = [parts["urgency"] for _, parts in ranked] or [0.0]
    tickets = [parts["tickets"] for _, parts in ranked]
    least, span = min(urgencies), max(urgencies) - min(urgencies)
    most, total = max(tickets, default=0.0), sum(tickets)
    for _, parts in ranked:
        parts["nurg"] = (parts["urgency"] - least) / span if span else 0.5
        parts["ntckts"] = parts["tickets"] / most if most else 0.5
        parts["share"] = parts["tickets"] / total if total else 0.0
        usual = (parts["submitted"] + 1024) / 2048 + 0.1 * parts["nurg"] + 0.01 * parts["ntckts"]
        parts["prior"] = usual if parts["weighted"] is None else parts["weighted"]
    return dict(ranked)


def stamp(moment: float) -> str:
    return _stamp(int(moment))


@lru_cache(maxsize=1)  # neighbouring rows are often of the same second
def _stamp(second: int) -> str:
    return time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(second))


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"
