"""Builds the rows of `qstat`: one per running task, and one per state of a job's waiting tasks."""

from collections.abc import Iterable, Iterator, Sequence

from rota.dialects.gridengine import Fields

_SUSPENSION_LETTERS = {1: "s", 2: "S", 4: "S", 8: "T"}  # by the bit in a task's `pauses`
_STATE_PREFIXES = {"is_ending": "d", "is_held": "h", "is_rerun": "R"}
_FIXED_STATES = {"error": "Eqw", "ended": "qw"}
_NO_PRIORITY = dict.fromkeys(
    ("tickets", "share_tree_tickets", "functional_tickets", "override_tickets", "urgency",
     "resource_urgency", "waiting_urgency", "deadline_urgency", "nurg", "ntckts", "prior", "share"),
    0.0,
)  # fmt: skip


class Row:
    __slots__ = ("job", "places", "priority", "since", "slots", "state", "task", "tasks")

    def __init__(
        self, job: Fields, state: str, tasks: str, task: Fields | None, priority: Fields
    ) -> None:
        self.job, self.state, self.priority = job, state, priority
        self.tasks = tasks  # the text of the ja-task-ID column
        self.task = task  # None for waiting tasks
        self.places: Sequence[tuple[str, int]] = task["places"] if task else ()  # instance, slots
        self.since = task["started_at"] if task else job["submitted_at"]
        self.slots = sum(slots for _, slots in self.places) if task else job["cpus"]

    @property
    def queue(self) -> str:
        return self.places[0][0] if self.task else ""

    @property
    def name(self) -> str:
        """Clients split rows at white space, which a name from `rota submit` may contain."""
        name: str = self.job["name"]
        if name.isprintable():  # The only white space that counts as printable is the space.
            return name.replace(" ", "_")
        name = "".join("_" if each.isspace() else each for each in name)
        return "".join(each if each.isprintable() else "?" for each in name)


def build_rows(reply: Fields, *, each_task: bool) -> list[Row]:
    """Lists the running tasks, and then the waiting ones in the order in which they would start."""
    priorities = _priorities(reply["priorities"])
    ranks = {job_id: rank for rank, job_id in enumerate(priorities)}
    running, waiting = [], []
    for job in reply["jobs"]:
        priority = priorities.get(job["id"], _NO_PRIORITY)
        for task in job.get("running", ()):
            task_id = "" if task["task"] is None else str(task["task"])
            running.append(Row(job, _running_state(task), task_id, task, priority))
        for state, tasks in _waiting(job, each_task):
            is_ready = state in ("qw", "Rq")
            waiting.append(Row(job, state, tasks, None, priority if is_ready else _NO_PRIORITY))

    def position(row: Row) -> int:
        if row.priority is not _NO_PRIORITY:
            return ranks[row.job["id"]]
        return len(ranks) if row.state == "qw" else len(ranks) + 1

    return running + sorted(waiting, key=position)


def _running_state(task: Fields) -> str:
    letters = {letter for bit, letter in _SUSPENSION_LETTERS.items() if task["pauses"] & bit}
    prefix = "".join(letter for key, letter in _STATE_PREFIXES.items() if task[key])
    return prefix + ("".join(sorted(letters)) or "r")


def _waiting_state(job: Fields, state: str) -> str:
    if state in _FIXED_STATES:
        return _FIXED_STATES[state]
    is_held = state == "held" or (state == "waiting" and job.get("waits_for_jobs"))
    return ("h" if is_held else "") + ("Rq" if job.get("is_rerun") else "qw")


def _waiting(job: Fields, each_task: bool) -> Iterable[tuple[str, str]]:
    """Returns the state and the task ids of each row for the job's waiting tasks."""
    if job.get("array") is not None:
        return _waiting_tasks(job, each_task)
    return [(_waiting_state(job, job["queued"][0][0]), "")] if job["queued"] else []


def _waiting_tasks(job: Fields, each_task: bool) -> Iterator[tuple[str, str]]:
    by_state: dict[str, list[list[int]]] = {}
    for state, *task_range in job["queued"]:
        by_state.setdefault(_waiting_state(job, state), []).append(task_range)
    for state, ranges in by_state.items():
        if each_task:
            for first, last, step in ranges:
                yield from ((state, str(task)) for task in range(first, last + 1, step))
        else:
            yield state, ",".join(_range_text(*each) for each in _merged(ranges))


def _merged(ranges: list[list[int]]) -> list[list[int]]:
    merged = ranges[:1]
    for first, last, step in ranges[1:]:
        if first == merged[-1][1] + step and step == merged[-1][2]:
            merged[-1] = [merged[-1][0], last, step]
        else:
            merged.append([first, last, step])
    return merged


def _range_text(first: int, last: int, step: int) -> str:
    if first == last:
        return str(first)
    return f"{first},{last}" if last == first + step else f"{first}-{last}:{step}"


def _priorities(ranked: list[tuple[int, Fields]]) -> dict[int, Fields]:
    """Adds Grid Engine's normalized figures to the parts of each job's priority.

    If the site has set no weights, `prior` is computed with Grid Engine's default ones.
    """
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
