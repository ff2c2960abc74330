"""Sets up a task's folders, streams, core binding and memory limit, and tears them down again."""

from __future__ import annotations

import errno
import os

from rota.node.confine.task_cgroup import TaskCgroup
from rota.node.shepherd import protocol
from rota.node.shepherd.numbered_backup import move_aside
from rota.node.shepherd.scratch_folder import ScratchFolders
from rota.node.shepherd.spawn import spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.node.shepherd.message_types import LaunchSettings, Output, Run

_OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
_BAD_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS)
_LONGEST_NAME = 1000


class SetupFailed(Exception):
    def __init__(self, reason: str, what: str, name: str | bytes, error: Exception) -> None:
        shown = os.fsencode(name)[:_LONGEST_NAME].decode(errors="replace")
        super().__init__(f"cannot {what} {shown}: {getattr(error, 'strerror', error)}")
        self.reason = reason
        self.exit_code: int | None = None
        if reason == "cannot_start":  # A shell uses the same exit codes.
            self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126


class TaskSetup:
    """posix_spawn can set none of this, so the shepherd sets it on itself, and it is inherited."""

    def __init__(self, run: Run, cgroup: TaskCgroup, scratch: ScratchFolders) -> None:
        self._run = run
        self.cgroup = cgroup
        self._own_cores: set[int] | None = None
        self._scratch = scratch
        self._has_scratch = False
        self.teardown_failed = False  # If so, the shepherd must run no other task.
        self._input: int | None = None
        self._outputs: list[int] = []

    def confine(self) -> None:
        """Applies the cgroup and the core binding. It is called before `enter` for each step."""
        run, group = self._run, self.cgroup.group
        action = "use the cgroup", group.memory if group else ""
        try:
            self.cgroup.enter()
            has_cpuset = "cgroup_limits" in run and run["cgroup_limits"]["cores"]
            if run["cores"] and not has_cpuset:
                action = "bind to cores", str(run["cores"])
                self._own_cores = os.sched_getaffinity(0)
                os.sched_setaffinity(0, run["cores"])
        except OSError as error:  # Version 1 refuses a memory limit that is too small as "busy".
            is_jobs_fault = error.errno == errno.EBUSY and group is not None and group.version == 1
            reason = "setup_failed" if is_jobs_fault else "host_fault"
            raise SetupFailed(reason, *action, error) from None

    def enter(self, launch: LaunchSettings) -> None:
        """Must be called as the task's user, since a file server may give root no rights."""
        run, is_first = self._run, not self._has_scratch
        starter = run["starter"]
        action: tuple[str, str | bytes] = "make the scratch folder", run["scratch"]
        try:
            os.umask(launch["umask"])
            if is_first:
                self._scratch.make(run["scratch"], run["identity"])
                self._has_scratch = True
                for folder in starter["folders"] if starter else ():
                    action = "make the folder", folder
                    os.makedirs(folder, exist_ok=True)

            for name, content in run["files"].items():
                action = "write", f"{run['scratch']}/{name}"
                if not os.path.exists(action[1]):  # The disk may be full by a later step.
                    _write(action[1], content)

            action = "enter the folder", (starter and starter["cwd"]) or launch["cwd"]
            os.chdir(action[1])
            if run["must_not_exist"] and os.path.exists(run["must_not_exist"][0]):
                raise ValueError(run["must_not_exist"][1])
            for output in filter(None, (run["stdout"], run["stderr"])):
                action = "open the output", output["path"]
                is_second = bool(self._outputs) and output == run["stdout"]
                is_first_time = is_first and not run["rerun"] and not is_second
                self._outputs.append(_open_output(output, is_first_time))

            if run["stdin"] is not None:
                action = "open the input", run["stdin"]
                self._input = os.open(run["stdin"], os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
                os.set_blocking(self._input, True)
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None)
            is_in_scratch = os.fsdecode(action[1]).startswith(f"{run['scratch']}/")
            is_host_fault = not self._has_scratch or (is_in_scratch and number in _BAD_DISK)
            if is_host_fault or number in _OUT_OF_DESCRIPTORS:
                raise SetupFailed("host_fault", *action, error) from None
            raise SetupFailed("setup_failed", *action, error) from None

    def spawn(
        self, command: list[bytes], environment: dict[bytes, bytes], failure_pipe: int | None
    ) -> int:
        stdout, stderr = self._outputs[0], self._outputs[-1]
        pairs = [(stdout, 1), (stderr, 2), (self._input, 0), (failure_pipe, protocol.FAILURE_PIPE)]
        copies = [(ours, theirs) for ours, theirs in pairs if ours is not None]
        blocked = () if failure_pipe is None else (protocol.ENDING_SIGNAL, protocol.MIGRATE_SIGNAL)
        try:
            path = _find_program(command[0], environment)
            # A close can hang, and one inside the exec would also hang all readers of /proc.
            return spawn(path, command, environment, copies, self._opened, blocked)
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None)
            has_own_limit = self.cgroup.group is not None and self._run["memory_ceiling"]
            is_short_of_memory = number == errno.ENOMEM and not has_own_limit
            if is_short_of_memory or number in (errno.EAGAIN, *_OUT_OF_DESCRIPTORS):
                raise SetupFailed("host_fault", "start a process for", command[0], error) from None
            failure = SetupFailed("cannot_start", "run", command[0], error)
            try:  # noqa: SIM105 (contextlib is slow to import)
                os.write(stderr, f"rota: {failure}\n".encode())
            except OSError:
                pass
            raise failure from None

    def spawn_helper(self, command: list[bytes], environment: dict[bytes, bytes]) -> None:
        """Touches none of the task's files, since nothing would notice if that hung."""
        self._input = null = os.open(os.devnull, os.O_RDWR)
        spawn(command[0], command, environment, [(null, 0), (null, 1), (null, 2)], [null], ())

    @property
    def _opened(self) -> list[int]:
        return self._outputs if self._input is None else [*self._outputs, self._input]

    def leave(self) -> None:
        """Restores the shepherd's own state once a step has been spawned."""
        for descriptor in self._opened:
            try:  # noqa: SIM105 (contextlib is slow to import)
                os.close(descriptor)
            except OSError:
                pass  # A file server reports a failed write here, but the file is closed anyway.
        self._outputs, self._input = [], None
        os.chdir("/")
        if self._own_cores is not None:
            os.sched_setaffinity(0, self._own_cores)

    def tear_down(self) -> None:
        try:
            self.cgroup.finish()
        except OSError:
            self.teardown_failed = True
        try:
            if self._has_scratch:
                self._scratch.release(self._run["scratch"], list(self._run["files"]))
        except OSError:
            self.teardown_failed = True


def _write(path: str, content: bytes) -> None:
    """The file may be a script, so it is private and executable."""
    if not os.path.isdir(folder := os.path.dirname(path)):
        os.makedirs(folder, 0o700, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o700)
    try:
        protocol.write_whole(descriptor, content, 0)
    finally:
        os.close(descriptor)


def _open_output(output: Output, is_first_time: bool) -> int:
    """Opens an output for appending."""
    # Without O_NONBLOCK, a named pipe that nobody reads would hang the shepherd.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
    path, must_be_new = output["path"], is_first_time and output["is_named_by_rota"]
    if output["name_inside"] is not None and not must_be_new and os.path.isdir(path):
        path, must_be_new = os.path.join(path, output["name_inside"]), is_first_time
    if is_first_time and output.get("is_emptied") and not must_be_new:
        flags |= os.O_TRUNC
    if output["makes_folder"]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        descriptor = os.open(path, flags | (os.O_EXCL if must_be_new else 0), 0o666)
    except FileExistsError:
        move_aside(path)
        descriptor = os.open(path, flags, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor


def _find_program(program: bytes, environment: dict[bytes, bytes]) -> bytes:
    """posix_spawnp would search the shepherd's PATH, and not the task's."""
    if b"/" in program:
        return program
    for folder in environment.get(b"PATH", os.defpath.encode()).split(b":"):
        path = os.path.join(folder, program)
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise FileNotFoundError(errno.ENOENT, "command not found")
