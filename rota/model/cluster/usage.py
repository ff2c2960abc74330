"""Describes the measured usage of tasks and the load of hosts."""

from collections.abc import Sequence

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from rota.model.cluster.enforcement import Enforcement
from rota.model.units import Bytes, Moment, Seconds


class Usage(Struct, omit_defaults=True, gc=False):
    """A task's totals and peaks. The fields are columns of the accounting table, in this order."""

    user_cpu: Seconds = 0.0
    system_cpu: Seconds = 0.0
    max_rss: Bytes = 0
    max_vmem: Bytes = 0
    max_swap: Bytes = 0
    max_processes: int = 0
    max_gpu_memory: Bytes = 0
    read_bytes: Bytes = 0
    written_bytes: Bytes = 0
    rss_seconds: float = 0.0  # resident bytes, summed over time
    gpu_busy_seconds: Seconds = 0.0
    gpu_watched_seconds: Seconds = 0.0  # how long its GPUs could be measured, times their number
    suspended_seconds: Seconds = 0.0

    @property
    def cpu_seconds(self) -> Seconds:
        return self.user_cpu + self.system_cpu

    def add(self, other: "Usage") -> None:
        """Adds another task's totals, and keeps the larger of each peak."""
        for name in _PEAKS:
            if (value := getattr(other, name)) > getattr(self, name):
                setattr(self, name, value)
        for name in _TOTALS:
            if value := getattr(other, name):
                setattr(self, name, getattr(self, name) + value)


_PEAKS = tuple(name for name in Usage.__struct_fields__ if name.startswith("max_"))
_TOTALS = tuple(name for name in Usage.__struct_fields__ if name not in _PEAKS)


def sum_over_hosts(parts: Sequence[Usage]) -> Usage:
    """Sums a parallel task's usage, peaks included. The first part must be its first host's."""
    total = Usage(*map(sum, zip(*map(astuple, parts), strict=True)))
    return replace(total, suspended_seconds=parts[0].suspended_seconds)


class CurrentUsage(Struct, gc=False):
    """The latest sample of a running task. 100 percent is one CPU or one GPU."""

    cpu_percent: float = 0.0
    rss: Bytes = 0
    vmem: Bytes = 0
    swap: Bytes = 0
    process_count: int = 0
    gpu_percent: float | None = None
    gpu_memory: Bytes | None = None

    @property
    def memory(self) -> Bytes:
        """What counts against the task's memory limit."""
        return self.rss + self.swap


class IdleGpu(Struct, frozen=True, gc=False):
    """A GPU that a running task holds, and on which it computes nothing."""

    host: str
    id: str
    since: Seconds  # the task's run time at the first sample that showed this
    memory: Bytes  # what the task has on it
    seconds: Seconds = 0.0  # from that sample to the latest, which has shown it too
    is_measured: bool = True  # If not, as on a MIG instance, the task only has no process on it.

    @property
    def stretch(self) -> tuple[str, str, Seconds]:
        """Identifies one unbroken stretch of idleness."""
        return self.host, self.id, self.since


class LiveUsage(Struct, gc=False):
    attempt: int
    run_seconds: Seconds  # without the time that it was suspended
    usage: Usage
    current: CurrentUsage
    warning: str | None = None  # as in `Ended.warning`
    idle_gpus: tuple[IdleGpu, ...] = ()


def sum_live_over_hosts(parts: Sequence[LiveUsage]) -> LiveUsage:
    if len(parts) == 1:
        return parts[0]
    columns = zip(*(astuple(part.current) for part in parts), strict=True)
    current = CurrentUsage(*(None if None in column else sum(column) for column in columns))  # type: ignore[arg-type]
    usage = sum_over_hosts([part.usage for part in parts])
    idle_gpus = tuple(gpu for part in parts for gpu in part.idle_gpus)
    return replace(parts[0], usage=usage, current=current, idle_gpus=idle_gpus)


UsageCurve = list[tuple[Seconds, float, Bytes]]  # points of run time, busy CPUs and memory


class ProcessView(Struct, gc=False):
    pid: int
    parent: int
    state: str
    foreground: bool
    adopted: bool
    threads: int
    nice: int
    cpu_seconds: Seconds
    rss: Bytes
    command: str


class ProcessTree(Struct):
    """A running task with its processes. Parents come before their children."""

    live: LiveUsage
    processes: list[ProcessView]
    curve: UsageCurve = field(default_factory=list)


class GpuLoad(Struct, frozen=True):
    id: str  # as in `HostInfo.gpus`
    uuid: str
    type: str
    percent: float | None
    memory_used: Bytes | None
    memory: Bytes | None
    outside_pids: tuple[int, ...] = ()  # processes of no task that compute on it, or fill it
    fault: str | None = None  # why it is out of service


class HostLoad(Struct, frozen=True):
    at: Moment
    load_averages: tuple[float, float, float]
    cpu_percent: float  # of all its CPUs
    memory_available: Bytes
    swap_used: Bytes
    swap: Bytes
    scratch_free: Bytes | None
    memory_enforcement: str
    cpu_steering: str
    gpus: tuple[GpuLoad, ...] = ()
    sensors: dict[str, float | str] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    enforcement: Enforcement = Enforcement()
