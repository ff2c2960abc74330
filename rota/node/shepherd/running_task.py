"""Reaps and signals the processes of a shepherd's task, and enforces its time limits and lease.

The shepherd is a subreaper and runs one task at a time. So every process below it belongs to the
task, however it tries to detach, and a step is over when the shepherd has no child left. The
kernel adds a child's usage to whoever waits for it, so in the end all of it arrives here.
"""

from __future__ import annotations

import math
import os
import signal
import time

from rota.node import processes
from rota.node.shepherd import host_lease, protocol
from rota.node.shepherd.signal_handler_check import expecting
from rota.node.steps import process_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterator

    from rota.node.confine.task_cgroup import TaskCgroup
    from rota.node.shepherd.message_types import Alarm, Outcome, Result, Run, Spawning

_KILL_AGAIN_AFTER = 0.05  # A process can fork after we list the processes and before we signal.
_UNKILLABLE_AFTER = 10.0
_MOST_STOP_PASSES = 200
_BLOCK = 512
_KILL = int(signal.SIGKILL)  # marshal cannot encode an enum.
_LONGEST_LEASE_SLEEP = 5.0  # The monotonic clock stops while a machine sleeps.
_OUTPUT_STEPS = ("after", "shell", "last")  # These steps save or deliver what the command wrote.
_HUNG = "its folder, output or program did not answer"


class RunningTask:
    def __init__(self, run: Run, cgroup: TaskCgroup) -> None:
        self._run = run
        self._cgroup = cgroup
        self._started = time.monotonic()
        self.pid = 0  # the first process of the current step
        self._step: str | None = None  # None for a plain command, a prolog or an epilog
        self.is_command_over = False
        self._alarms = list(run["alarms"])
        self._set_aside: list[Alarm] | None = None  # the task's alarms, during an untimed step
        self._untimed_seconds = 0.0
        self.warnings: dict[int, Alarm] = {}  # the warnings that were sent, by signal
        self._kill_at: float | None = None
        self._grace_ends = math.inf  # for a task that is being preempted
        self._first_killed_at = math.inf
        self.has_unkillable = False
        self._saved_outcome: Outcome = None, None, None, ""  # the task's, during an untimed step
        self._lease_due = math.inf
        now = time.time()
        self.result: Result = {
            "started_at": now,
            "ended_at": now,
            "exit_code": None,
            "signal": None,
            "reason": None,
            "detail": "",
            "user_cpu": 0.0,
            "system_cpu": 0.0,
            "max_rss": 0,
            "read_bytes": 0,
            "written_bytes": 0,
            "suspended_seconds": 0.0,
            "suspended_since": None,
            "out_of_memory": False,
            "queue_fault": None,
        }

    def begin_step(self, step: str | None) -> Spawning:
        """Returns what the keeper must do if the spawn hangs, since we then enforce no limit."""
        self._step, self.pid, self._first_killed_at = step, 0, math.inf
        deadline, outcome = math.inf, self._saved_outcome
        for after, number, reason, detail in self._alarms:
            if number is None:
                deadline = self._started + self.result["suspended_seconds"] + after
                if reason != "timeout":
                    outcome = None, None, reason, f"{_HUNG} before {detail.partition(';')[0]}"
                elif outcome[0] is None and outcome[2] is None:  # This step is the prolog.
                    outcome = None, None, "setup_failed", _HUNG
                break
        return {"since": time.monotonic(), "deadline": deadline, "outcome": outcome}

    def untimed(
        self, step: Iterator[None], timeout: float = math.inf
    ) -> Generator[None, None, tuple[int | None, str | None, str]]:
        """Runs a step outside the task's time limits and outcome, and returns the step's own."""
        result, self._set_aside, began = self.result, self._alarms, self._run_time
        saved = result["exit_code"], result["signal"], result["reason"], result["detail"]
        self._saved_outcome = saved
        self._alarms, self._kill_at = [(began + timeout, None, "timeout", "")], None
        result["exit_code"] = result["reason"] = None
        yield from step

        outcome = result["exit_code"], result["reason"], result["detail"]
        self._untimed_seconds += (seconds := self._run_time - began)
        self._alarms = [(alarm[0] + seconds, *alarm[1:]) for alarm in self._set_aside]
        self._set_aside = None
        self._kill_at = None
        result["exit_code"], result["signal"], result["reason"], result["detail"] = saved
        return outcome

    def replace_alarms(self, alarms: list[Alarm]) -> None:
        """Applies a new time limit. A warning is sent again only if it is now due later."""
        shifted: list[Alarm] = [(each[0] + self._untimed_seconds, *each[1:]) for each in alarms]
        kept = [a for a in shifted if a[0] > self._run_time or a[1] not in self.warnings]
        if self._set_aside is not None:
            self._set_aside = kept
        elif self.result["reason"] is None:  # Otherwise it is being moved or ended.
            self._alarms = kept

    def reap(self) -> bool:
        """Collects the children that have ended, and says whether the step is over."""
        result = self.result
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return True
            if pid == 0:
                break
            result["user_cpu"] += usage.ru_utime
            result["system_cpu"] += usage.ru_stime
            result["max_rss"] = max(result["max_rss"], usage.ru_maxrss * 1024)
            result["read_bytes"] += usage.ru_inblock * _BLOCK
            result["written_bytes"] += usage.ru_oublock * _BLOCK
            if pid == self.pid and result["exit_code"] is None:
                code = os.waitstatus_to_exitcode(status)
                result["exit_code"] = code if code >= 0 else 128 - code
                result["signal"] = None if code >= 0 else -code

        if result["exit_code"] is not None:
            self.end(None, "")  # The first process has exited, so end what it left behind.
        is_overdue = time.monotonic() > self._first_killed_at + _UNKILLABLE_AFTER
        return (is_overdue or self.has_unkillable) and self._abandon_unkillable(is_overdue)

    def _abandon_unkillable(self, is_overdue: bool) -> bool:
        """Frees the slot if all that is left are killed processes stuck on a hung file system."""
        left = _task_processes()
        if not all(each.is_dying for each in left):
            return False
        if not is_overdue and any(each.pid == self.pid for each in left):
            return False  # A later step is exiting, and we still need its exit code.
        self.has_unkillable = True
        if self.pid and self.result["exit_code"] is None:
            self.result["exit_code"], self.result["signal"] = 128 + _KILL, _KILL
        return True

    def record_end(self) -> None:
        self._end_suspension()
        self.result["ended_at"] = self.result["started_at"] + time.monotonic() - self._started

    @property
    def _run_time(self) -> float:
        return time.monotonic() - self._started - self.result["suspended_seconds"]

    @property
    def deadline(self) -> float:
        if self._kill_at is not None:
            return self._kill_at
        return min(self._next_alarm, math.inf if self.is_command_over else self._lease_due)

    @property
    def _next_alarm(self) -> float:
        """The time limits are paused while the task is suspended."""
        if not self._alarms or self.result["suspended_since"] is not None:
            return math.inf
        return self._started + self.result["suspended_seconds"] + self._alarms[0][0]

    def handle_deadlines(self) -> None:
        while (deadline := self.deadline) <= time.monotonic():
            if self._kill_at is not None:
                self._cgroup.kill()
                self._signal(signal.SIGKILL)  # An ordinary user's task can leave its cgroup.
                self._kill_at = time.monotonic() + _KILL_AGAIN_AFTER
                self._first_killed_at = min(self._first_killed_at, self._kill_at)
            elif deadline == self._next_alarm:
                self.raise_alarm(self._alarms.pop(0))
            else:
                self.check_lease()

    def check_lease(self) -> None:
        if self._run["lease"] is None:
            return
        path, length, message = self._run["lease"]
        if (left := host_lease.seconds_left(path, length)) > 0:
            self._lease_due = time.monotonic() + min(left, _LONGEST_LEASE_SLEEP)
        else:
            self._lease_due = math.inf
            self.end("lease_expired", message)

    def raise_alarm(self, alarm: Alarm) -> None:
        """A warning goes only to the processes that expect it, if any, so that wrappers survive."""
        _, number, reason, detail = alarm
        if self._step in _OUTPUT_STEPS and reason != "timeout":
            return  # The command is over, and its outputs must be delivered.
        if number is None:
            self.end(reason, detail)
            return
        self.warnings[number] = alarm
        self.result["warned"] = reason, number
        if reason == "time_limit" and (to := self._run.get("signal_to", "handlers")) != "handlers":
            self.send_signal(number, to)
            return
        tree = process_names.without_helpers(_task_processes())
        for process in expecting(tree, number, else_exit_traps=True) or tree:
            process.signal(number)

    def warn(self, number: int) -> None:
        """Sends a signal. Unlike an alarm, it must not end a task that does not expect it."""
        self.send_signal(number, "handlers")

    def send_signal(self, number: int, to: str, step: int | None = None) -> None:
        """`to` is one of `SIGNAL_RECIPIENTS`. With `step`, only that step's ranks get it."""
        tree = process_names.without_helpers(everything := _task_processes())
        if to == "steps" or step is not None:
            tree = process_names.ranks(everything, step)
        elif to == "command" and self._step == "run":  # It is the starter's first child.
            children = [each for each in everything if each.parent == self.pid]
            tree = sorted(children, key=lambda each: each.started)[:1]
        elif to == "command":
            tree = [each for each in everything if each.pid == self.pid]
        elif to == "handlers":
            tree = expecting(tree, number)
        for process in tree if self._step not in _OUTPUT_STEPS else ():
            process.signal(number)

    @property
    def is_running(self) -> bool:
        """Says whether it is neither suspended nor being ended."""
        return self._kill_at is None and self.result["suspended_since"] is None

    def stop(self, why: str) -> None:
        """Ends the task, unless its outputs are already being saved or delivered."""
        if self._step not in _OUTPUT_STEPS:
            self.end("stopped", why)
            # A task that is being preempted may have a longer grace time, which no longer holds.
            self._kill_at = min(self.deadline, time.monotonic() + self._run["kill_grace"])

    def preempt(self, why: str, grace: float, own_signal: int | None) -> None:
        """Warns the task, and kills it after the grace time.

        The warning is the task's own signal. A task that has none gets SIGUSR1 if some process
        handles that, and SIGTERM if not. One that is saving a checkpoint needs no warning.
        """
        if self.is_command_over or self._kill_at is not None or self._grace_ends < math.inf:
            return
        self._grace_ends = time.monotonic() + grace
        if self.result["reason"] is None:
            self.resume()
            tree = process_names.without_helpers(_task_processes())
            tree = [each for each in tree if not each.catches_every_signal]
            is_before_command = self._set_aside is not None
            if is_before_command or not (own_signal or expecting(tree, signal.SIGUSR1)):
                self.end("stopped", why, grace)
                return
            self.result["reason"], self.result["detail"] = "stopped", why
            self.send_signal(own_signal or signal.SIGUSR1, self._run.get("signal_to", "handlers"))
        self._alarms.append((self._run_time + grace, None, "stopped", why))
        self._alarms.sort(key=lambda alarm: alarm[0])

    def migrate(self, why: str) -> None:
        """Asks the starter to save a checkpoint, and ends the task if that takes too long."""
        starter, result = self._run["starter"], self.result
        if self.is_command_over or result["reason"] is not None or self._kill_at is not None:
            return
        if starter is None or self._step != "run":
            self.end("migrated", why)
            return
        result["reason"], result["detail"] = "migrated", why
        self.resume()
        self._alarms = [(self._run_time + starter["grace"], None, "migrated", why)]
        os.kill(self.pid, protocol.MIGRATE_SIGNAL)

    def end(self, reason: str | None, detail: str, grace: float | None = None) -> None:
        """Asks every process to end. Those that are left after the grace time are killed."""
        if self._kill_at is None:
            self._kill_at = time.monotonic() + (self._run["kill_grace"] if grace is None else grace)
            if not self.is_command_over:
                self._kill_at = min(self._kill_at, self._grace_ends)
            if reason is not None:
                self.result["reason"], self.result["detail"] = reason, detail
            self._end_suspension()
            if self._step == "run" and self.result["exit_code"] is None:
                os.kill(self.pid, protocol.ENDING_SIGNAL)
            should_notify = self._run["notify"] and reason is not None
            self._signal(signal.SIGUSR2 if should_notify else signal.SIGTERM, signal.SIGCONT)

    def kill_some(self, pids: list[int]) -> None:
        """Kills these at once. The others keep their grace time, to report what has happened."""
        for process in _task_processes():
            if process.pid in pids and self._step not in _OUTPUT_STEPS:
                process.signal(signal.SIGKILL)

    def suspend(self) -> None:
        if not self.is_running or self._grace_ends < math.inf:  # That would stop its grace time.
            return
        self.result["suspended_since"] = time.monotonic()

        # Any process that is not frozen is stopped by a signal, and can fork before that arrives.
        frozen = self._cgroup.freeze()
        for _ in range(_MOST_STOP_PASSES):
            others = (each for each in _task_processes() if each.pid not in frozen)
            if not (running := [each for each in others if each.state not in b"TtZ"]):
                return
            for process in running:
                process.signal(signal.SIGSTOP)
            time.sleep(0.005)

    def resume(self) -> None:
        if self.result["suspended_since"] is not None:
            self._end_suspension()
            self._signal(signal.SIGCONT)

    def _end_suspension(self) -> None:
        if (since := self.result["suspended_since"]) is not None:
            self.result["suspended_seconds"] += time.monotonic() - since
            self.result["suspended_since"] = None
            self._cgroup.thaw()

    def _signal(self, *numbers: int) -> None:
        """Signals parents first, so that no child is restarted. SIGCONT goes to children first."""
        tree = _task_processes()
        for number in numbers:
            # A step's agent passes SIGTERM on, and sees to it that each rank gets it only once.
            chosen = process_names.without_ranks(tree) if number == signal.SIGTERM else tree
            if number == signal.SIGUSR2:
                chosen = process_names.without_helpers(tree)
            for process in reversed(chosen) if number == signal.SIGCONT else chosen:
                process.signal(number)


def _task_processes() -> list[processes.Process]:
    return processes.descendants(os.getpid())
