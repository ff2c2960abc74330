"""Translates Slurm's ids, such as `12`, `12_3`, `12_[1-4]` and `12.0`, into rota's.

In Slurm, each task of an array also has a number of its own, which is `task_number` here.
"""

import re
from collections.abc import Iterable

from rota.model.errors import Invalid
from rota.model.jobs.ids import TaskIds, parse_id
from rota.protocol.connection import GatewayClient

_ID = r"([0-9]{1,18})(?:_(?:([0-9]{1,9})|\[([0-9,:-]+)(?:%[0-9]+)?\]|\*))?(?:\.([0-9]{1,9}|batch))?"
_MOST_SINGLE_TASKS = 100_000


class SlurmId:
    def __init__(self, text: str) -> None:
        if (parts := re.fullmatch(_ID, text.strip())) is None:
            raise Invalid(f"Invalid job id specified: {text:.200}")
        self.text, self.job = text, int(parts[1])
        self.tasks = TaskIds.parse(tasks) if (tasks := parts[2] or parts[3]) else None
        self.step: str | None = parts[4]  # a number, or "batch"
        self.exists = True  # whether there is such a job; `find_ids` sets it

    @property
    def rota_ids(self) -> list[str]:
        """Returns ids such as `12` or `12.3-9`, which together cover the same tasks."""
        if self.tasks is None:
            return [str(self.job)]
        if sum(len(part) for part in self.tasks.ranges if part.step > 1) > _MOST_SINGLE_TASKS:
            raise Invalid(f"{self.text:.200} names too many tasks; write it without a step")
        whole = [part for part in self.tasks.ranges if part.step == 1 and len(part) > 1]
        single = [task for part in self.tasks.ranges if part not in whole for task in part]
        spans = (f"{self.job}.{part[0]}-{part[-1]}" for part in whole)
        return [*spans, *(f"{self.job}.{task}" for task in single)]


def split_ids(words: Iterable[str]) -> list[str]:
    """Splits at the commas that are outside brackets."""
    return [each for word in words for each in re.findall(r"(?:[^\s,\[]|\[[^\]]*\]?)+", word)]


def find_ids(gateway: GatewayClient, texts: Iterable[str]) -> list[SlurmId]:
    """Parses ids, and replaces the number of an array's task by its job and task."""
    ids = [SlurmId(text) for text in texts]
    found = gateway.query("find_numbers", numbers=[each.job for each in ids]) if ids else []
    for each, rota_id in zip(ids, found, strict=True):
        job, tasks = parse_id(rota_id) if rota_id else (each.job, None)
        each.exists = rota_id is not None and not (tasks and each.tasks)
        if tasks and not each.tasks:
            each.job, each.tasks = job, TaskIds.parse(str(tasks[0]))
    return ids
