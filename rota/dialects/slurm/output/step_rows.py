"""Lists the steps of a job. In Slurm, the batch script is a step too."""

import time
from collections.abc import Iterable, Sequence

from rota.dialects.slurm import Fields, host_lists
from rota.dialects.slurm.job_ids import SlurmId
from rota.dialects.slurm.output import states
from rota.dialects.slurm.output.job_rows import JobRow


class StepRow:
    """Is made from the fields of a `StepView`."""

    def __init__(self, row: JobRow, fields: Fields, usage: Fields | None) -> None:
        self.row, self.job, self.usage = row, row.job, usage
        self.key, self.name = str(fields["number"]), str(fields["name"])
        self.hosts: list[str] = fields["hosts"]
        self.ranks: int = fields["ranks"]
        self.cpus: int = fields["cpus"]
        self.started_at: float = fields["started_at"]
        self.ended_at: float | None = fields["ended_at"]
        signal = fields["signal"] or 0
        self.exit_status: tuple[int, int] = (0 if signal else fields["exit_code"] or 0, signal)
        self.outcome = states.state_of(fields["state"], None, has_started=True)
        if signal:
            self.outcome = "CANCELLED"
        elif self.ended_at is None:
            self.outcome = row.outcome

    @property
    def id(self) -> str:
        return f"{self.row.id}.{self.key}"

    @property
    def number(self) -> str:
        return f"{self.row.number}.{self.key}"

    @property
    def node_list(self) -> str:
        return host_lists.fold(self.hosts)

    @property
    def nodes(self) -> int:
        return len(self.hosts)

    @property
    def elapsed(self) -> int:
        return max(int(self.ended_at or time.time()) - int(self.started_at), 0)


def steps_of(row: JobRow) -> list[StepRow]:
    steps = [StepRow(row, step, None if step["user_cpu"] is None else step) for step in row.steps]
    return [_batch_step(row), *steps] if row.has_started and row.is_batch else steps


def _batch_step(row: JobRow) -> StepRow:
    """A task's usage includes its steps'. Their CPU time can be taken out, but not their peaks."""
    usage = None
    if row.usage is not None:
        usage = {"max_rss": 0, "max_vmem": 0, "read_bytes": 0, "written_bytes": 0, **row.usage}
        for name in ("user_cpu", "system_cpu"):
            usage[name] = max(usage.get(name, 0) - sum(each[name] or 0 for each in row.steps), 0)
    code, signal = row.exit_status
    fields = {
        "number": "batch", "name": "batch", "state": row.state, "hosts": row.hosts[:1], "ranks": 1,
        "cpus": -(-row.cpus // row.nodes), "started_at": row.started_at, "ended_at": row.ended_at,
        "exit_code": code, "signal": signal,
    }  # fmt: skip
    step = StepRow(row, fields, usage)
    if row.outcome == "OUT_OF_MEMORY":
        step.outcome = row.outcome
    elif row.outcome in ("TIMEOUT", "REQUEUED", "NODE_FAIL"):
        step.outcome = "CANCELLED"
    return step


def derived_exit_code(row: JobRow) -> str:
    """Gives the highest exit code of the job's steps."""
    statuses = (StepRow(row, step, None).exit_status for step in row.steps)
    return "{}:{}".format(*max(statuses, default=(0, 0)))


def running_steps(rows: Iterable[JobRow], ids: Sequence[SlurmId] | None) -> list[StepRow]:
    steps = (step for row in rows for step in steps_of(row))
    return [step for step in steps if step.ended_at is None and is_named(step, ids)]


def is_named(step: StepRow, ids: Sequence[SlurmId] | None) -> bool:
    """An id without a step names all the steps of its job."""
    return ids is None or any(
        each.step in (None, step.key) and step.row.is_named_by(each) for each in ids
    )
