"""One task and all its processes, inside a shepherd.

The shepherd is a subreaper and runs one task at a time. So every process below it belongs to the
task, however it tries to detach, and the task is over when the shepherd has no child left. The
kernel adds a child's usage to whoever waits for it, so in the end all of it arrives here.
"""

from __future__ import annotations

import math
import os
import signal
import time

from rota.node import processes
from rota.node.shepherd import host_lease, protocol, signal_handlers
from rota.node.shepherd.task_setup import SetupFailed, Surroundings
from rota.node.user_identity import ActingAs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator, Sequence

    from rota.node.shepherd.protocol import Alarm, Outcome, Result, Run, Setting, Spawning, Starter

_KILL_AGAIN_AFTER = 0.05  # a process can fork between our look and our signal
_UNKILLABLE_AFTER = 10.0
_MOST_STOP_ROUNDS = 200
_BLOCK = 512
_KILL = int(signal.SIGKILL)  # marshal takes no enum
_JOBS_FAULT = 100  # a prolog that exits with this blames the job, and not the queue
_ORDERED = ("stopped", "migrated", "lease_expired")
_LAST_LINE_TIMEOUT = 10.0
_LONGEST_LEASE_SLEEP = 5.0  # the monotonic clock stands still while a machine sleeps
_AFTER_THE_COMMAND = ("after", "tell", "last")
_NOT_SET_UP = ("setup_failed", "prolog_failed", "host_fault")
_HUNG = "its folder, output or program did not answer"
_STARTER_DIED = "the rota process that works {} the command ended with status {}"

# A starter runs as the task's user, so it may give only reasons that bear on that task alone.
_VERDICTS = {
    "cannot_start", "exit_code", "java_exception", "jvm_failed", "missed_deferral",
    "missing_output", "ray_failed", "setup_failed", "terminal_closed", "tool_failed",
    "transfer_failed", "undelivered", "upload_failed",
}  # fmt: skip
# With these, the command ended by itself, or the log has been told why it did not.
_NOT_ENDED_BY_ROTA = (None, "cannot_start", "exit_code", "java_exception", "jvm_failed")


def _has_files_beside(script: bytes) -> bool:
    folder, name = os.path.split(script)
    try:
        return bool(set(os.listdir(folder)) - {name, b"__pycache__"})
    except OSError:
        return False


class Family:
    def __init__(
        self, run: Run, surroundings: Surroundings, announce: Callable[[Spawning], None]
    ) -> None:
        """`announce` is called before each spawn. If it raises, there is none."""
        self._run = run
        self._announce = announce
        self.surroundings = surroundings
        self._started = time.monotonic()
        self.pid = 0
        self._alarms = list(run["alarms"])
        self._warned: dict[int, Alarm] = {}  # by signal
        self._kill_at: float | None = None
        self._first_killed_at = math.inf
        self.has_unkillable = False
        self._set_aside: Outcome = None, None, None, ""  # the task's own, during another step
        self._step: str | None = None  # while it is the starter's, or the writing of the last line
        self._lease_due = math.inf
        self._is_over = False  # the command has ended, and what follows it is under way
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

    def steps(self, setting: Setting) -> Iterator[None]:
        """Spawn the command, and what comes before and after it. The caller sees each one out."""
        result, starter = self.result, self._run["starter"]
        prolog, epilog, timeout = self._run["scripts"] or (None, None, 0.0)
        if self._run["lease"] is not None:
            self._check_lease()
        if prolog and result["reason"] is None:
            yield from self._script("prolog", prolog, setting, timeout)
        if result["reason"] is None and starter is not None and "before" in starter["steps"]:
            yield from self._before(starter, setting)
        steps: list[str] = []
        if result["reason"] is None:
            yield from self._command(starter, setting)
            steps = starter["steps"] if starter and result["exit_code"] is not None else []
        self._is_over = True
        last_words = self._last_words()

        if (paths := self._run["beside_copy"]) and _has_files_beside(paths[0]):
            keeping = self._shell_step(protocol.KEEP_BESIDE_COPY, paths, setting)
            yield from self._off_the_clock(keeping, math.inf)
        if starter is not None and "after" in steps:
            yield from self._after("after", starter, setting)
        has_epilog = bool(epilog) and result["reason"] not in _NOT_SET_UP
        if epilog and has_epilog:
            yield from self._script("epilog", epilog, setting, timeout)
        if last_words:
            telling = self._shell_step(protocol.LAST_LINE, [last_words.encode()], setting)
            yield from self._off_the_clock(telling, _LAST_LINE_TIMEOUT)
        if starter is not None and "last" in steps and (has_epilog or last_words):
            yield from self._after("last", starter, setting)
        self._conclude()

    def _before(self, starter: Starter, setting: Setting) -> Iterator[None]:
        step = self._starter_step("before", starter, setting, {})
        status, reason, detail = yield from self._off_the_clock(step, math.inf)
        if reason or status:
            self.result["reason"] = reason or "setup_failed"
            self.result["detail"] = detail if reason else _STARTER_DIED.format("before", status)

    def _command(self, starter: Starter | None, setting: Setting) -> Iterator[None]:
        result = self.result
        if starter is not None and "run" in starter["steps"]:
            yield from self._starter_step("run", starter, setting, {})
        else:
            self._start(setting, self._run["command"] or setting["command"], {})
            yield

        result["out_of_memory"] = self.surroundings.ran_out_of_memory
        if result["reason"] is None and result["out_of_memory"]:
            result["reason"], result["detail"] = "memory_limit", self._run["out_of_memory"]
        fatal = self._warned.get((result["exit_code"] or 0) - 128)
        if result["reason"] is None and fatal is not None:
            _, _, result["reason"], result["detail"] = fatal

    def _after(self, name: str, starter: Starter, setting: Setting) -> Iterator[None]:
        result = self.result
        known = {b"ROTA_EXIT_CODE": b"%d" % (result["exit_code"] or 0)}
        known[b"ROTA_REASON"] = f"{result['reason'] or ''} {result['detail']}".encode()
        step = self._starter_step(name, starter, setting, known)
        status, reason, detail = yield from self._off_the_clock(step, math.inf)
        if reason == "undelivered" or (
            name == "after" and (reason or status) and result["reason"] not in _ORDERED
        ):
            # The command has run, so this must not pass for a task that never started.
            result["reason"] = "starter_failed" if reason in (None, "host_fault") else reason
            result["detail"] = detail if reason else _STARTER_DIED.format("after", status)

    def _last_words(self) -> str:
        """Why rota has ended the task, if it has, for the end of the task's log."""
        result = self.result
        was_started = result["exit_code"] is not None
        return (
            result["detail"] if was_started and result["reason"] not in _NOT_ENDED_BY_ROTA else ""
        )

    def _shell_step(self, line: str, words: Sequence[bytes], setting: Setting) -> Iterator[None]:
        """A process does the writing, since the file system may hang."""
        self._step = "tell"
        self._start(setting, [b"/bin/sh", b"-c", line.encode(), *words], {})
        yield
        self._step = None

    def _starter_step(
        self, step: str, starter: Starter, setting: Setting, variables: dict[bytes, bytes]
    ) -> Iterator[None]:
        ours, theirs = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._step = step
        self._start(setting, [*starter["command"], step.encode()], variables, theirs)
        yield

        self._step = None
        os.write(theirs, b" ")
        code, _, detail = os.read(ours, 4096).decode(errors="replace").partition(" ")
        os.close(ours)
        os.close(theirs)
        if code == "finished" and self.result["reason"] == "migrated":
            self.result["reason"], self.result["detail"] = None, ""  # there is nothing left to move
        if code in _VERDICTS and self.result["reason"] is None:
            self.result["reason"], self.result["detail"] = code, detail.strip()

    def _script(self, name: str, line: str, setting: Setting, timeout: float) -> Iterator[None]:
        def step(code: int | None) -> Iterator[None]:
            known = {} if code is None else {b"ROTA_EXIT_CODE": b"%d" % code}
            self._start(setting, [b"/bin/sh", b"-c", line.encode()], known)
            yield

        result = self.result
        status, reason, detail = yield from self._off_the_clock(step(result["exit_code"]), timeout)
        if name == "prolog" and reason not in (None, "timeout"):  # it was stopped, or not set up
            result["exit_code"], result["reason"], result["detail"] = status, reason, detail
        elif reason == "timeout" or (status and reason is None):
            how = f"took over {timeout:g}s" if reason else f"exited with status {status}"
            self._blame(name, f"the {name} {how}", is_jobs_fault=status == _JOBS_FAULT)

    def _off_the_clock(
        self, step: Iterator[None], timeout: float
    ) -> Generator[None, None, tuple[int | None, str | None, str]]:
        """The step takes nothing from the task's time or outcome. Gives its own outcome."""
        result, alarms, began = self.result, self._alarms, self._run_time
        self._set_aside = result["exit_code"], result["signal"], result["reason"], result["detail"]
        self._alarms, self._kill_at = [(began + timeout, None, "timeout", "")], None
        result["exit_code"] = result["reason"] = None
        yield from step

        outcome = result["exit_code"], result["reason"], result["detail"]
        self._alarms = [(after + self._run_time - began, *rest) for after, *rest in alarms]  # type: ignore[misc]
        self._kill_at = None
        result["exit_code"], result["signal"], result["reason"], result["detail"] = self._set_aside
        return outcome

    def _blame(self, script: str, fault: str, *, is_jobs_fault: bool) -> None:
        if script == "prolog":
            self.result["reason"] = "setup_failed" if is_jobs_fault else "prolog_failed"
            self.result["detail"] = fault
        if script == "epilog" or not is_jobs_fault:
            self.result["queue_fault"] = fault

    def _start(
        self,
        setting: Setting,
        command: list[bytes],
        variables: dict[bytes, bytes],
        verdict: int | None = None,
    ) -> None:
        """If that fails, there is no child and the result says why."""
        self._announce(self._spawning())
        self.pid, self._first_killed_at = 0, math.inf
        try:
            self.surroundings.confine()
            with ActingAs(self._run["identity"]):
                self.surroundings.enter(setting)
                environment = setting["environment"] | self._run["variables"] | variables
                self.pid = self.surroundings.spawn(command, environment, verdict)
        except SetupFailed as failure:
            self.result["reason"], self.result["detail"] = failure.reason, str(failure)
            self.result["exit_code"] = failure.exit_code
        self.surroundings.leave()

    def _spawning(self) -> Spawning:
        """A shepherd that hangs keeps no limit, so it leaves word for the keeper of what to do."""
        deadline, outcome = math.inf, self._set_aside
        for after, number, reason, detail in self._alarms:
            if number is None:
                deadline = self._started + self.result["suspended_seconds"] + after
                if reason != "timeout":
                    outcome = None, None, reason, f"{_HUNG} before {detail.partition(';')[0]}"
                elif outcome[0] is None and outcome[2] is None:  # in the prolog
                    outcome = None, None, "setup_failed", _HUNG
                break
        return {"since": time.monotonic(), "deadline": deadline, "outcome": outcome}

    def reap(self) -> bool:
        """Collect the children that have ended, and say whether the step is over."""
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
            self.end(None, "")  # the command is over, and what it left behind goes with it
        is_overdue = time.monotonic() > self._first_killed_at + _UNKILLABLE_AFTER
        return (is_overdue or self.has_unkillable) and self._leave_doomed(is_overdue)

    def _leave_doomed(self, is_overdue: bool) -> bool:
        """A file system that hangs can hold on to killed processes. They need keep no slot."""
        left = processes.family_of(os.getpid())
        if not all(each.is_doomed for each in left):
            return False
        if not is_overdue and any(each.pid == self.pid for each in left):
            return False  # a later step is on its way out, and has an exit code to give
        self.has_unkillable = True
        if self.pid and self.result["exit_code"] is None:
            self.result["exit_code"], self.result["signal"] = 128 + _KILL, _KILL
        return True

    def _conclude(self) -> None:
        result = self.result
        self._end_suspension()
        result["ended_at"] = result["started_at"] + time.monotonic() - self._started
        result["out_of_memory"] = result["out_of_memory"] or self.surroundings.ran_out_of_memory
        self.surroundings.take_down()

    @property
    def _run_time(self) -> float:
        return time.monotonic() - self._started - self.result["suspended_seconds"]

    @property
    def deadline(self) -> float | None:
        if self._kill_at is not None:
            return self._kill_at
        soonest = min(self._next_alarm, math.inf if self._is_over else self._lease_due)
        return None if soonest == math.inf else soonest

    @property
    def _next_alarm(self) -> float:
        """The limits on time stand still while the task is suspended."""
        if not self._alarms or self.result["suspended_since"] is not None:
            return math.inf
        return self._started + self.result["suspended_seconds"] + self._alarms[0][0]

    def meet_deadlines(self) -> None:
        while (deadline := self.deadline) is not None and deadline <= time.monotonic():
            if self._kill_at is not None:
                self.kill()
            elif deadline == self._next_alarm:
                self.raise_alarm(self._alarms.pop(0))
            else:
                self._check_lease()

    def _check_lease(self) -> None:
        assert self._run["lease"] is not None
        path, length, words = self._run["lease"]
        if (left := host_lease.seconds_left(path, length)) > 0:
            self._lease_due = time.monotonic() + min(left, _LONGEST_LEASE_SLEEP)
        else:
            self._lease_due = math.inf
            self.end("lease_expired", words)

    def raise_alarm(self, alarm: Alarm) -> None:
        """A warning goes to the processes that are ready for it, so that wrappers survive it."""
        _, number, reason, detail = alarm
        if self._step in _AFTER_THE_COMMAND and reason != "timeout":
            return  # the command is over, and its outputs must get home
        if number is None:
            self.end(reason, detail)
            return
        self._warned[number] = alarm
        self.result["warned"] = reason, number
        family = processes.family_of(os.getpid())
        for process in signal_handlers.among(family, number, else_exit_traps=True) or family:
            process.signal(number)

    def warn(self, number: int) -> None:
        """Unlike an alarm, this must not end a task that does not expect it."""
        for process in signal_handlers.among(processes.family_of(os.getpid()), number):
            process.signal(number)

    def stop(self, why: str) -> None:
        """This does not cut short the sending of a staged task's outputs."""
        if self._step not in _AFTER_THE_COMMAND:
            self.end("stopped", why)

    def migrate(self, why: str) -> None:
        """Have the starter save a checkpoint, and end the task if that takes too long."""
        starter, result = self._run["starter"], self.result
        if self._is_over or result["reason"] is not None or self._kill_at is not None:
            return
        if starter is None or self._step != "run":
            self.end("migrated", why)
            return
        result["reason"], result["detail"] = "migrated", why
        self.resume()
        self._alarms = [(self._run_time + starter["grace"], None, "migrated", why)]
        os.kill(self.pid, protocol.MIGRATE)

    def end(self, reason: str | None, detail: str) -> None:
        """Ask every process to end, and kill those that are left after the grace time."""
        if self._kill_at is None:
            self._kill_at = time.monotonic() + self._run["kill_grace"]
            if reason is not None:
                self.result["reason"], self.result["detail"] = reason, detail
            self._end_suspension()
            if self._step == "run" and self.result["exit_code"] is None:
                os.kill(self.pid, protocol.ENDING)
            is_notice = self._run["notify"] and reason is not None
            self._signal(signal.SIGUSR2 if is_notice else signal.SIGTERM, signal.SIGCONT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._kill_at = time.monotonic() + _KILL_AGAIN_AFTER
        self._first_killed_at = min(self._first_killed_at, self._kill_at)

    def kill_some(self, pids: list[int]) -> None:
        """The other processes keep their grace time, in which they can tell what has happened."""
        for process in processes.family_of(os.getpid()):
            if process.pid in pids and self._step not in _AFTER_THE_COMMAND:
                process.signal(signal.SIGKILL)

    def suspend(self) -> None:
        if self._kill_at is not None or self.result["suspended_since"] is not None:
            return
        self.result["suspended_since"] = time.monotonic()

        # Until none runs, since a process can fork between our look and our signal.
        for _ in range(_MOST_STOP_ROUNDS):
            family = processes.family_of(os.getpid())
            if not (running := [each for each in family if each.state not in b"TtZ"]):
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

    def _signal(self, *numbers: int) -> None:
        """Children come last for an end, so that none is replaced, and first for a resumption."""
        family = processes.family_of(os.getpid())
        for number in numbers:
            for process in reversed(family) if number == signal.SIGCONT else family:
                process.signal(number)
