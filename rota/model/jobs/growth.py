"""Defines the larger request of a task that is retried after it ran out of memory or time."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from rota.model.jobs.limits import Limits
from rota.model.units import Bytes, Seconds, format_duration, format_size

# A failed attempt ran out of memory or time if it has one of these reasons, or if its warning ends
# with these words. The warning counts because a task that catches the signal exits by itself.
MEMORY_REASONS, MEMORY_WARNING = ("memory_limit", "soft_memory_limit"), "soft memory limit"
TIME_REASONS = "time_limit", "soft_time_limit"
TIME_WARNINGS = "its time limit", "its soft time limit"


class Growth(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    """The values that replace those of the job's request. 0 leaves the job's value as it is."""

    memory: Bytes = 0
    slot_memory: Bytes = 0
    time_limit: Seconds = 0
    capped_by: str | None = None  # why the task got less than its factor asks for

    def __bool__(self) -> bool:
        return bool(self.memory or self.slot_memory or self.time_limit)

    def __str__(self) -> str:
        sizes = self.memory and format_size(self.memory)
        per_slot = self.slot_memory and format_size(self.slot_memory)
        parts = [
            sizes and f"{sizes} of memory",
            per_slot and f"{per_slot} of memory for each CPU",
            self.time_limit and f"a time limit of {format_duration(self.time_limit, exact=True)}",
        ]
        cap = f", and no more because {self.capped_by}" if self.capped_by else ""
        return " and ".join(str(part) for part in parts if part) + cap

    def without_memory(self) -> Growth:
        return Growth(time_limit=self.time_limit)

    def without_time(self) -> Growth:
        return Growth(self.memory, self.slot_memory)

    def scaled(self, limits: Limits, memory: Bytes, time_limit: Seconds | None) -> Limits:
        """Grows the soft limits in proportion, or else they would still end the task as early.

        `memory` is the sum of the job's own two sizes, and `time_limit` is its own limit.
        """
        grown = {"time": self.time_limit, "memory": self.memory + self.slot_memory}
        limits = replace(limits, defaulted=tuple(x for x in limits.defaulted if not grown.get(x)))
        if limits.soft_time and self.time_limit and time_limit:
            limits = replace(limits, soft_time=limits.soft_time * self.time_limit / time_limit)
        if limits.soft_memory and 0 < memory < grown["memory"]:
            limits = replace(limits, soft_memory=int(limits.soft_memory * grown["memory"] / memory))
        return limits
