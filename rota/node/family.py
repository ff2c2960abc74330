"""One task and all its processes, inside a shepherd.

The shepherd is a subreaper and runs one task at a time. So every process below it belongs to the
task, however it tries to detach, and the task is over when the shepherd has no child left.
"""

from __future__ import annotations

import errno
import os
import signal
import time

from rota.node import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.node.notes import Output, Result, Run, Setting

_IGNORED_BY_US = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_KILL_AGAIN_AFTER = 0.05  # a process can fork between our look and our signal


class Family:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.started_at = time.time()
        self._started = time.monotonic()
        self.pid = 0
        self._ending = False
        limit = run["time_limit"]
        self.deadline = None if limit is None else self._started + limit
        self._result: Result = {
            "started_at": self.started_at,
            "ended_at": self.started_at,
            "exit_code": None,
            "signal": None,
            "reason": None,
            "detail": "",
            "user_cpu": 0.0,
            "system_cpu": 0.0,
            "max_rss": 0,
        }

    def start(self, setting: Setting) -> None:
        """Spawn the task. If that fails, there is no child and the result says why."""
        opened: list[int] = []
        try:
            self._enter(setting, opened)
        except OSError as error:
            what = "open the output" if error.filename != setting["cwd"] else "enter the folder"
            self._fail("setup_failed", None, f"cannot {what}", error.filename, error)
        else:
            self._spawn(setting, opened[0], opened[-1])
        for descriptor in opened:
            os.close(descriptor)
        os.chdir("/")

    def _enter(self, setting: Setting, opened: list[int]) -> None:
        os.umask(setting["umask"])
        os.chdir(setting["cwd"])  # posix_spawn cannot do it for us
        opened.append(_open(self._run["stdout"]))
        if self._run["stderr"] is not None:
            opened.append(_open(self._run["stderr"]))

    def _spawn(self, setting: Setting, stdout: int, stderr: int) -> None:
        command = setting["command"]
        environment = setting["environment"] | self._run["variables"]
        try:
            self.pid = os.posix_spawn(
                _look_up(command[0], environment),
                command,
                environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, stdout, 1), (os.POSIX_SPAWN_DUP2, stderr, 2)],
                setsid=True,
                setsigdef=_IGNORED_BY_US,
                setsigmask=(),
            )
        except (OSError, ValueError) as error:
            missing = isinstance(error, FileNotFoundError)
            self._fail("cannot_start", 127 if missing else 126, "cannot run", command[0], error)
            try:  # noqa: SIM105 (contextlib is slow to import)
                os.write(stderr, f"rota: {self._result['detail']}\n".encode())
            except OSError:
                pass

    def _fail(
        self, reason: str, exit_code: int | None, what: str, name: str | bytes, error: Exception
    ) -> None:
        shown = os.fsencode(name or "").decode(errors="replace")
        self._result["reason"], self._result["exit_code"] = reason, exit_code
        self._result["detail"] = f"{what} {shown}: {getattr(error, 'strerror', error)}"

    def reap(self) -> Result | None:
        """Collect the children that have ended. Once none is left, give the result."""
        result = self._result
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                result["ended_at"] = self.started_at + time.monotonic() - self._started
                return result
            if pid == 0:
                break
            result["user_cpu"] += usage.ru_utime
            result["system_cpu"] += usage.ru_stime
            result["max_rss"] = max(result["max_rss"], usage.ru_maxrss * 1024)
            if pid == self.pid and result["exit_code"] is None:
                code = os.waitstatus_to_exitcode(status)
                result["exit_code"] = code if code >= 0 else 128 - code
                result["signal"] = None if code >= 0 else -code

        if result["exit_code"] is not None:
            self.end(None)  # the command is over, and what it left behind goes with it
        return None

    def end(self, reason: str | None) -> None:
        """Ask every process to end, and kill those that are left after the grace time."""
        if self._ending:
            return
        self._ending = True
        self._result["reason"] = reason
        self.deadline = time.monotonic() + self._run["kill_grace"]
        self._signal(signal.SIGTERM, signal.SIGCONT)

    def meet_deadline(self) -> None:
        if self.deadline is None or time.monotonic() < self.deadline:
            return
        if self._ending:
            self._signal(signal.SIGKILL)
            self.deadline = time.monotonic() + _KILL_AGAIN_AFTER
        else:
            self.end("time_limit")

    def _signal(self, *numbers: int) -> None:
        for process in processes.descendants([os.getpid()], processes.everything()):
            for number in numbers:
                process.signal(number)


def _open(output: Output) -> int:
    # Without O_NONBLOCK, a named pipe that nobody reads would hang the shepherd.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
    descriptor = os.open(output["path"], flags | (os.O_TRUNC if output["truncate"] else 0), 0o666)
    os.set_blocking(descriptor, True)
    return descriptor


def _look_up(program: bytes, environment: dict[bytes, bytes]) -> bytes:
    """posix_spawnp would search the shepherd's PATH, and not the task's."""
    if b"/" in program:
        return program
    for folder in environment.get(b"PATH", os.defpath.encode()).split(b":"):
        path = os.path.join(folder, program)
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise FileNotFoundError(errno.ENOENT, "command not found")
