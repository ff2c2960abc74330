"""Computes the state of each queue instance: everything that closes it to new tasks."""

import math
from collections.abc import Iterator

from rota.model.cluster.queue_flags import DISABLED, DRAINED, ERROR, SUSPENDED, QueueFlag
from rota.model.jobs.job import Cause
from rota.model.settings import calendars
from rota.model.settings.queues import QueueSettings
from rota.model.units import Moment, format_moment
from rota.policies.placement.host_index import Host, with_bit
from rota.state.hosts.host_table import HostTable
from rota.state.outbox import Outbox

CALENDAR_CLOSED, CALENDAR_SUSPENDED = "calendar_closed", "calendar_suspended"

_WORDS = {DISABLED: "is disabled", SUSPENDED: "is suspended", ERROR: "is in error"}


class QueueStates:
    def __init__(self, hosts: HostTable, flags: list[QueueFlag], outbox: Outbox) -> None:
        self._hosts = hosts
        self._outbox = outbox
        self.flags = {(flag.kind, flag.queue, flag.host): flag for flag in flags}
        self.reset()

    def reset(self) -> None:
        """Call this when the hosts' pools have been rebuilt."""
        self.unsettled: dict[Host, None] = {}  # hosts whose tasks may have to stop or resume
        self._adjusted: dict[Host, None] = {}  # hosts whose load adjustment is still decaying
        self._calendars: dict[str, tuple[str, Moment]] = {}  # the state, and until when
        self.next_change = -math.inf if self._hosts.classes.calendars else math.inf

    def set_flag(self, flag: QueueFlag) -> None:
        self.flags[flag.kind, flag.queue, flag.host] = flag
        self._flag_changed(flag)

    def clear_flag(self, flag: QueueFlag) -> None:
        del self.flags[flag.kind, flag.queue, flag.host]
        self._flag_changed(flag)

    def _flag_changed(self, flag: QueueFlag) -> None:
        self._outbox.changes.queue_flags = self.flags.values()
        if not flag.host:
            self._hosts.change_all()
        elif (host := self._hosts.get(flag.host)) is not None:
            self._hosts.changed[host] = None

    def flag_on(self, kind: str, queue: str, host: str) -> QueueFlag | None:
        return self.flags.get((kind, queue, host)) or self.flags.get((kind, queue, ""))

    def review(self, now: Moment) -> None:
        hosts = self._hosts
        if now >= self.next_change:
            self._update_calendars(now)
        if now != hosts.loads.now and self._adjusted:
            if hosts.loads.adjusts_cluster:
                hosts.change_all()
            hosts.changed |= self._adjusted
        hosts.loads.set_time(now)
        if hosts.changed:
            for host in hosts.changed:
                self._update_host(host)
            self.unsettled |= hosts.changed
            hosts.changed.clear()

    def _update_calendars(self, now: Moment) -> None:
        for name, calendar in self._hosts.classes.calendars.items():
            _, until, state = next(calendar.spans(now))
            self._calendars[name] = state, until
        self.next_change = min(until for _, until in self._calendars.values())
        self._hosts.change_all()

    def _update_host(self, host: Host) -> None:
        index, hierarchy = self._hosts.index, host.host_class.hierarchy
        stopped = hierarchy.stopped(host.slots_used(), host.info.cpus) if hierarchy.below else {}
        host.closed = {}
        for queue, settings in host.host_class.queues.items():
            causes = [*self._of_host(host), *self._of_queue(host, queue, settings)]
            if queue in stopped:
                yields = f'the queue "{queue}" gives way to "{stopped[queue][0]}"'
                causes.append(Cause("subordinate", yields))
            is_sole = queue in stopped and len(causes) == 1
            index.subordinated[queue] = with_bit(index.subordinated.get(queue, 0), host, is_sole)
            if causes:
                host.closed[queue] = causes
            will_open = all(each.code in (CALENDAR_CLOSED, CALENDAR_SUSPENDED) for each in causes)
            index.open[queue] = with_bit(index.open.get(queue, 0), host, not causes)
            index.reservable[queue] = with_bit(index.reservable.get(queue, 0), host, will_open)

        if self._hosts.classes.adjustments and self._hosts.loads.new_slots(host):
            self._adjusted[host] = None
        else:
            self._adjusted.pop(host, None)

    def _of_host(self, host: Host) -> Iterator[Cause]:
        if not host.up:
            yield Cause("unknown", "the host is down")
        elif host.stale:
            yield Cause("cleaning", "the host is killing tasks that were given up")
        if host in self._hosts.leaving:
            yield Cause("leaving", "the host is leaving the cluster")
        if (why := self._hosts.failing.get(host.info.name)) is not None:
            yield Cause("failing", f"the host is closed for a while: {why}")
        if (flag := self.flags.get((DRAINED, "", host.info.name))) is not None:
            yield Cause(DRAINED, _with_reason("the host is drained", flag))

    def _of_queue(self, host: Host, queue: str, settings: QueueSettings) -> Iterator[Cause]:
        subject = f'the queue "{queue}"'
        for kind, words in _WORDS.items() if self.flags else ():
            if (flag := self.flag_on(kind, queue, host.info.name)) is not None:
                yield Cause(kind, _with_reason(f"{subject} {words}", flag))

        state, until = self._calendars.get(settings.calendar or "", (calendars.ON, math.inf))
        if state != calendars.ON:
            is_off = state == calendars.OFF
            words = f"{subject} is {'closed' if is_off else 'suspended'} by its calendar"
            words += f" until {format_moment(until)}" if until < math.inf else ""
            yield Cause(CALENDAR_CLOSED if is_off else CALENDAR_SUSPENDED, words)

        exceeded = self._hosts.loads.exceeded_threshold
        if alarm := exceeded(host, queue, settings.load_thresholds, adjusted=True):
            yield Cause("alarmed", f"{subject} is alarmed: {alarm}")
        if alarm := exceeded(host, queue, settings.suspend_thresholds, adjusted=False):
            yield Cause("overloaded", f"{subject} is overloaded: {alarm}")


def _with_reason(words: str, flag: QueueFlag) -> str:
    return f"{words}: {flag.reason}" if flag.reason else words
