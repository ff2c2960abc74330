"""Accumulates one task's usage from samples.

The shepherd's result has the exact CPU time and I/O of the process tree. The meter adds what only
samples can see: peaks, GPU use, and usage outside the tree.
"""

import signal
import time
from itertools import pairwise

from msgspec import Struct, field
from msgspec.structs import replace

from rota.model.cluster.usage import CurrentUsage, LiveUsage, Usage, UsageCurve
from rota.model.messages.host_reports import Ended
from rota.model.units import Bytes, Seconds
from rota.node import processes
from rota.node.processes import ProcessIdentity
from rota.node.usage.sampler import Member, Sample, measure

_COUNTERS = ("user_cpu", "system_cpu", "read_bytes", "written_bytes")
_MOST_POINTS = 64
_SHEPHERD_SIZE = 16 << 20
_SHORTEST_INTERVAL: Seconds = 0.2  # Below this, clock ticks make a percentage meaningless.


class Adoption(Struct):
    pid: int
    started: int
    before: Usage  # what it had used when it became this task's
    seen: Usage = field(default_factory=Usage)

    @property
    def identity(self) -> ProcessIdentity:
        return self.pid, self.started


class Meter(Struct):
    """The keeper saves its meters after each sample of all tasks, for the next keeper."""

    started: float  # by the monotonic clock, like the other times here
    sampled_at: float
    live: LiveUsage
    process_tree: set[ProcessIdentity] = field(default_factory=set, name="family")
    unreaped: Usage = field(default_factory=Usage)  # of children that nobody waited for
    has_ignored_sigchld: bool = field(default=False, name="had_careless_parent")
    adoptions: list[Adoption] = []
    gpus_charged_to: Seconds = 0.0  # the run time up to which GPU use has been charged
    reported_cpus: float = 0.0
    reported_seconds: Seconds = 0.0
    rate_from: tuple[float, Seconds] | None = None  # a time, and the CPU time then
    crossed: set[str] = set()  # the limits that were acted on
    points: UsageCurve = []  # These have the total CPU time, and not a rate.
    most_mapped_files: Bytes = 0  # of any one process

    def update(self, sample: Sample, last: dict[ProcessIdentity, Member]) -> None:
        usage, current, members = self.live.usage, self.live.current, sample.all_processes
        reaped = sample.status["reaped"]
        since = reaped["suspended_since"]
        suspended = reaped["suspended_seconds"] + (sample.at - since if since else 0)
        elapsed = self._count_time(sample.at, suspended)
        self.process_tree = {member.process.identity for member in sample.tree}
        self._count_unreaped(sample, last)
        for adoption in self.adoptions:
            if tree := sample.adopted.get(adoption.identity):
                _raise_to(adoption.seen, counters(tree), less=adoption.before)

        total = counters(sample.tree)
        total.add(Usage(**{name: reaped[name] for name in _COUNTERS}))  # type: ignore[literal-required]
        total.add(self._outside_usage())
        _raise_to(usage, total)

        alive = [member for member in members if member.process.state != b"Z"]
        current.process_count = len(alive)
        current.rss = sum(member.rss for member in alive)
        current.swap = sum(member.swap for member in alive)
        current.vmem = sum(member.process.vmem for member in alive)
        self.most_mapped_files = max([self.most_mapped_files, *(m.mapped_files for m in alive)])
        usage.rss_seconds += current.rss * elapsed
        usage.max_rss = max(usage.max_rss, current.rss)
        usage.max_vmem = max(usage.max_vmem, current.vmem)
        usage.max_swap = max(usage.max_swap, current.swap)
        usage.max_processes = max(usage.max_processes, current.process_count)
        self._update_rate(sample.at, current)
        self._add_point()

    def _add_point(self) -> None:
        """Points grow further apart as the task runs on, and each keeps the peak that it covers."""
        points, live = self.points, self.live
        peak = live.current.rss
        before = points[-2][0] if len(points) > 1 else 0.0
        if points and points[-1][0] - before < max(2 * live.run_seconds / _MOST_POINTS, 0.9):
            peak = max(peak, points.pop()[2])
        points.append((round(live.run_seconds, 1), round(live.usage.cpu_seconds, 2), peak))
        if len(points) > _MOST_POINTS:
            inner = range(1, len(points) - 1)
            at = min(inner, key=lambda at: points[at + 1][0] - points[at - 1][0])
            merged, (when, used, rss) = points.pop(at), points[at]
            points[at] = when, used, max(rss, merged[2])

    @property
    def curve(self) -> UsageCurve:
        return [
            (at, round((used - earlier) / (at - then), 2), rss)
            for (then, earlier, _), (at, used, rss) in pairwise([(0.0, 0.0, 0), *self.points])
            if at > then
        ]

    def _count_time(self, now: float, suspended: Seconds) -> Seconds:
        """Charges the reported CPU rate up to `now`, and returns the time since the last sample."""
        elapsed = max(now - self.sampled_at, 0.0)
        self.sampled_at += elapsed
        run_seconds = max(now - self.started - suspended, self.live.run_seconds)
        self.reported_seconds += self.reported_cpus * (run_seconds - self.live.run_seconds)
        self.live.run_seconds, self.live.usage.suspended_seconds = run_seconds, suspended
        return elapsed

    def _update_rate(self, now: float, current: CurrentUsage) -> None:
        then, cpu_then = self.rate_from or (self.started, 0.0)
        if now - then >= _SHORTEST_INTERVAL:
            cpu = self.live.usage.cpu_seconds
            current.cpu_percent = 100 * (cpu - cpu_then) / (now - then)
            self.rate_from = now, cpu

    def _count_unreaped(self, sample: Sample, last: dict[ProcessIdentity, Member]) -> None:
        """If a parent ignores SIGCHLD, the kernel drops the usage of its children as they end."""
        ignoring = {m.process.pid for m in sample.tree if m.process.ignores(signal.SIGCHLD)}
        if ignoring:
            self.has_ignored_sigchld = True
            gone = (last[identity] for identity in last.keys() - self.process_tree)
            self.unreaped.add(counters([each for each in gone if each.process.parent in ignoring]))

    def adopted_pids(self) -> list[int]:
        """Returns the adopted processes that still run."""
        return [each.pid for each in self.adoptions if processes.find_again(each.identity)]

    def charge_gpus(self, busy: float, memory: Bytes, held: float) -> None:
        usage, current = self.live.usage, self.live.current
        elapsed = self.live.run_seconds - self.gpus_charged_to
        self.gpus_charged_to = self.live.run_seconds
        current.gpu_percent, current.gpu_memory = 100 * busy, memory
        usage.max_gpu_memory = max(usage.max_gpu_memory, memory)
        usage.gpu_busy_seconds += busy * elapsed
        usage.gpu_watched_seconds += held * elapsed

    def skip_gpus(self) -> None:
        """Leaves out the time since the last charge, in which no GPU of the task was measured."""
        self.gpus_charged_to = self.live.run_seconds
        self.live.current.gpu_percent = self.live.current.gpu_memory = None

    def _outside_usage(self) -> Usage:
        """Returns the usage that never reaches the shepherd."""
        total = replace(self.unreaped, user_cpu=self.unreaped.user_cpu + self.reported_seconds)
        for adoption in self.adoptions:
            total.add(adoption.seen)
        return total

    def complete(self, report: Ended) -> Ended:
        """Adds what the samples saw to a shepherd's report."""
        if report.exit_code is None:  # After a reboot, we know that it ran until the last sample.
            last_seen = report.started_at + self.sampled_at - self.started
            report = replace(report, ended_at=max(report.ended_at, last_seen))
        ended = min(time.monotonic(), self.started + report.ended_at - report.started_at)
        suspended = max(report.usage.suspended_seconds, self.live.usage.suspended_seconds)
        self._count_time(ended, suspended)
        for adoption in self.adoptions:  # No shepherd waits for these, so they get a last sample.
            if root := processes.find_again(adoption.identity):
                tree = measure([root, *processes.descendants(root.pid)], {})
                _raise_to(adoption.seen, counters(tree), less=adoption.before)
        if len(self.points) > 2:
            report = replace(report, curve=self.curve)
        sampled, exact = self.live.usage, report.usage
        if report.exit_code is None:  # Its shepherd has died, so the samples are all that we have.
            return replace(report, usage=sampled)

        exact = replace(exact, max_rss=self._peak_between_samples(report))
        usage = replace(sampled, suspended_seconds=0.0, **dict.fromkeys(_COUNTERS, 0))
        usage.add(exact)
        usage.add(self._outside_usage())
        if self.has_ignored_sigchld:  # A child may have ended since the last sample.
            _raise_to(usage, sampled)
        return replace(report, usage=usage)

    def _peak_between_samples(self, report: Ended) -> Bytes:
        """The kernel's peak is that of one process, and starts from the size of the shepherd.

        It includes the files that the process had mapped. A task that went over its memory limit
        cannot have done so with those.
        """
        peak = report.usage.max_rss
        if peak <= _SHEPHERD_SIZE and self.live.usage.max_rss:
            return 0
        is_over_limit = report.cause is not None and report.cause.code == "memory_limit"
        return peak if is_over_limit else peak - self.most_mapped_files


def counters(members: list[Member]) -> Usage:
    """Sums the CPU time and I/O of some processes, and of the children that they have reaped."""
    return Usage(
        user_cpu=sum(member.process.user_cpu for member in members),
        system_cpu=sum(member.process.system_cpu for member in members),
        read_bytes=sum(member.read_bytes for member in members),
        written_bytes=sum(member.written_bytes for member in members),
    )


def _raise_to(usage: Usage, seen: Usage, less: Usage | None = None) -> None:
    """A sample can miss a process that is being reaped, but a counter never goes back."""
    for name in _COUNTERS:
        value = getattr(seen, name) - (getattr(less, name) if less else 0)
        setattr(usage, name, max(getattr(usage, name), value))
