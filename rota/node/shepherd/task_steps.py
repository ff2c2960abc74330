"""Runs the steps of a task in order: the prolog, the command, the epilog and the starter's steps.

The methods are generators. Each yields when it has spawned a step, and the shepherd resumes it
when all the processes of that step have ended.
"""

from __future__ import annotations

import math
import os

from rota.node.shepherd import protocol
from rota.node.shepherd.numbered_backup import SAVE_FILES_BESIDE_SCRIPT
from rota.node.shepherd.running_task import RunningTask
from rota.node.shepherd.task_setup import SetupFailed, TaskSetup
from rota.node.user_identity import ActingAs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from rota.node.shepherd.message_types import LaunchSettings, Run, Spawning, Starter

_JOB_AT_FAULT = 100  # A prolog that exits with this status blames the job, and not the queue.
_LAST_LINE_TIMEOUT = 10.0
_STARTER_DIED = "rota's helper process, which runs {} the command, exited with status {}"
_HOST_OUT_OF_MEMORY = "the kernel killed it because its host or rota's unit ran out of memory"
_TOO_MANY_PROCESSES = (
    "it could not start another process or thread, and may have at most {:,}; "
    "that is --cpus times execution.processes_per_cpu, or half of what its host allows"
)

# A starter runs as the task's user, so it may report only reasons that affect that task alone.
_STARTER_REASONS = {
    "cannot_start", "exit_code", "java_exception", "jvm_failed", "missed_deferral",
    "missing_output", "ray_failed", "setup_failed", "terminal_closed", "tool_failed",
    "transfer_failed", "undelivered", "upload_failed",
}  # fmt: skip
# With these reasons, the command ended by itself, or the log already says why it did not start.
_NOT_ENDED_BY_ROTA = (None, "cannot_start", "exit_code", "java_exception", "jvm_failed")
_ENDED_ON_PURPOSE = ("stopped", "migrated", "lease_expired")
_NOT_SET_UP = ("setup_failed", "prolog_failed", "host_fault")


class TaskSteps:
    def __init__(
        self,
        run: Run,
        launch: LaunchSettings,
        setup: TaskSetup,
        before_spawn: Callable[[Spawning], None],
    ) -> None:
        """If `before_spawn` raises an exception, the step is not spawned."""
        self._run, self._launch, self._setup = run, launch, setup
        self._before_spawn = before_spawn
        self.task = RunningTask(run, setup.cgroup)
        self._result = self.task.result
        self._is_in_command = False
        self._helpers: dict[bytes, list[bytes] | None] = {}  # None once it has been started

    def add_helper(self, command: list[bytes]) -> None:
        """A helper runs beside the command, and only once. Its last word is its name."""
        self._helpers.setdefault(command[-1], command)

    def start_waiting_helpers(self) -> None:
        if not self._is_in_command or not self.task.is_running:
            return
        for name, command in self._helpers.items():
            if command is not None:
                self._helpers[name] = None
                environment = self._launch["environment"] | self._run["variables"]
                try:
                    self._setup.confine()
                    with ActingAs(self._run["identity"]):
                        self._setup.spawn_helper(command, environment)
                except (SetupFailed, OSError):
                    pass  # Whoever asked for it finds that it does not answer.
                self._setup.leave()

    def __iter__(self) -> Iterator[None]:
        task, result, starter = self.task, self._result, self._run["starter"]
        prolog, epilog, timeout = self._run["scripts"] or (None, None, 0.0)
        task.check_lease()
        if prolog and result["reason"] is None:
            yield from self._run_script("prolog", prolog, timeout)
        if result["reason"] is None and starter is not None and "before" in starter["steps"]:
            yield from self._run_before(starter)
        later_steps: list[str] = []
        if result["reason"] is None:
            yield from self._run_command(starter)
            later_steps = starter["steps"] if starter and result["exit_code"] is not None else []
        task.is_command_over = True
        is_ended_by_rota = result["reason"] not in _NOT_ENDED_BY_ROTA
        last_line = result["detail"] if is_ended_by_rota and result["exit_code"] is not None else ""

        if last_line:
            last_line = self._run.get("last_words", {}).get(result["reason"] or "", "") + last_line
        if (paths := self._run["beside_copy"]) and _has_files_beside(paths[0]):
            yield from self._run_shell(SAVE_FILES_BESIDE_SCRIPT, math.inf, *paths)
        if starter is not None and "after" in later_steps:
            yield from self._run_after("after", starter)
        has_epilog = bool(epilog) and result["reason"] not in _NOT_SET_UP
        if epilog and has_epilog:
            yield from self._run_script("epilog", epilog, timeout)
        if last_line:
            yield from self._run_shell(protocol.LAST_LINE, _LAST_LINE_TIMEOUT, last_line.encode())
        if starter is not None and "last" in later_steps and (has_epilog or last_line):
            yield from self._run_after("last", starter)

        task.record_end()
        if epilog or later_steps:  # Otherwise nothing of the task's has run since the last look.
            result["out_of_memory"] = self._setup.cgroup.reached_memory_limit
        self._setup.tear_down()

    def _run_before(self, starter: Starter) -> Iterator[None]:
        status, reason, detail = yield from self.task.untimed(self._starter("before", starter, {}))
        if reason or status:
            self._result["reason"] = reason or "setup_failed"
            self._result["detail"] = detail if reason else _STARTER_DIED.format("before", status)

    def _run_command(self, starter: Starter | None) -> Iterator[None]:
        result, self._is_in_command = self._result, True
        if starter is not None and "run" in starter["steps"]:
            yield from self._starter("run", starter, {})
        else:
            yield from self._spawn(self._run["command"] or self._launch["command"], {})
        self._is_in_command = False

        result["out_of_memory"] = self._setup.cgroup.reached_memory_limit
        if result["reason"] is None:
            result["reason"], result["detail"] = self._why_it_failed() or (None, result["detail"])

    def _why_it_failed(self) -> tuple[str, str] | None:
        """Returns the reason and message, if a limit has ended a command that rota did not end."""
        result, cgroup = self._result, self._setup.cgroup
        if result["out_of_memory"]:
            return "memory_limit", self._run["out_of_memory"]
        if not result["exit_code"]:
            return None
        if (fatal_warning := self.task.warnings.get(result["exit_code"] - 128)) is not None:
            return fatal_warning[2:]
        if cgroup.was_killed_for_memory:
            return "signal", _HOST_OUT_OF_MEMORY
        if cgroup.reached_process_limit:
            most = self._run["cgroup_limits"]["processes"]
            return "process_limit", _TOO_MANY_PROCESSES.format(most)
        return None

    def _run_after(self, name: str, starter: Starter) -> Iterator[None]:
        result = self._result
        outcome = {b"ROTA_EXIT_CODE": b"%d" % (result["exit_code"] or 0)}
        outcome[b"ROTA_REASON"] = f"{result['reason'] or ''} {result['detail']}".encode()
        status, reason, detail = yield from self.task.untimed(self._starter(name, starter, outcome))
        can_fail_task = name == "after" and result["reason"] not in _ENDED_ON_PURPOSE
        if reason == "undelivered" or (can_fail_task and (reason or status)):
            # The command has run, so the task must not look like one that never started.
            result["reason"] = "starter_failed" if reason in (None, "host_fault") else reason
            result["detail"] = detail if reason else _STARTER_DIED.format("after", status)

    def _run_shell(self, line: str, timeout: float, *arguments: bytes) -> Iterator[None]:
        """Writes to the task's files from another process, because the file system may hang."""
        command = [b"/bin/sh", b"-c", line.encode(), *arguments]
        yield from self.task.untimed(self._spawn(command, {}, "shell"), timeout)

    def _run_script(self, name: str, line: str, timeout: float) -> Iterator[None]:
        result, code = self._result, self._result["exit_code"]
        variables = {} if code is None else {b"ROTA_EXIT_CODE": b"%d" % code}
        step = self._spawn([b"/bin/sh", b"-c", line.encode()], variables)
        status, reason, detail = yield from self.task.untimed(step, timeout)
        if name == "prolog" and reason not in (None, "timeout"):  # It was stopped, or not set up.
            result["exit_code"], result["reason"], result["detail"] = status, reason, detail
        elif reason == "timeout" or (status and reason is None):
            how = f"took over {timeout:g}s" if reason else f"exited with status {status}"
            if name == "prolog":
                result["reason"] = "setup_failed" if status == _JOB_AT_FAULT else "prolog_failed"
                result["detail"] = f"the prolog {how}"
            if name == "epilog" or status != _JOB_AT_FAULT:
                result["queue_fault"] = f"the {name} {how}"

    def _starter(self, step: str, starter: Starter, extra: dict[bytes, bytes]) -> Iterator[None]:
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        yield from self._spawn([*starter["command"], step.encode()], extra, step, writer)

        os.write(writer, b" ")  # The read would fail on an empty pipe.
        code, _, detail = os.read(reader, 4096).decode(errors="replace").partition(" ")
        os.close(reader)
        os.close(writer)
        if code == "finished" and self._result["reason"] == "migrated":
            self._result["reason"], self._result["detail"] = None, ""  # Nothing is left to move.
        if code in _STARTER_REASONS and self._result["reason"] is None:
            self._result["reason"], self._result["detail"] = code, detail.strip()

    def _spawn(
        self,
        command: list[bytes],
        variables: dict[bytes, bytes],
        step: str | None = None,
        failure_pipe: int | None = None,
    ) -> Iterator[None]:
        """Spawns one step. If that fails, there is no child and the result says why."""
        self._before_spawn(self.task.begin_step(step))
        try:
            self._setup.confine()
            with ActingAs(self._run["identity"]):
                self._setup.enter(self._launch)
                environment = self._launch["environment"] | self._run["variables"] | variables
                self.task.pid = self._setup.spawn(command, environment, failure_pipe)
        except SetupFailed as failure:
            self._result["reason"], self._result["detail"] = failure.reason, str(failure)
            self._result["exit_code"] = failure.exit_code
        self._setup.leave()
        yield


def _has_files_beside(script: bytes) -> bool:
    folder, name = os.path.split(script)
    try:
        return bool(set(os.listdir(folder)) - {name, b"__pycache__"})
    except OSError:
        return False
