"""What a shepherd sets up round one task, and takes down after it."""

from __future__ import annotations

import errno
import os

from rota.node.confine.cgroups import Group
from rota.node.shepherd import protocol
from rota.node.shepherd import spawn as spawning
from rota.node.shepherd.move_aside import move_aside
from rota.node.shepherd.scratch_folder import Scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.node.shepherd.protocol import Output, Run, Setting


_OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
_BAD_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS)
_LONGEST_NAME = 1000


class SetupFailed(Exception):
    def __init__(
        self, reason: str, what: str, name: str | bytes, error: OSError | ValueError
    ) -> None:
        shown = os.fsencode(name)[:_LONGEST_NAME].decode(errors="replace")
        super().__init__(f"cannot {what} {shown}: {getattr(error, 'strerror', error)}")
        self.reason = reason
        self.exit_code: int | None = None
        if reason == "cannot_start":  # as a shell has it
            self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126


class Surroundings:
    """posix_spawn can set none of this for the child, so the shepherd takes it on itself."""

    def __init__(self, run: Run, group: Group | None, scratch: Scratch) -> None:
        self._run = run
        self._group = group if run["memory_ceiling"] else None
        self._own_cores: set[int] | None = None
        self._scratch = scratch
        self._has_scratch = False
        self.is_soiled = False  # it could not be taken down, so no other task may follow
        self._input: int | None = None
        self._outputs: list[int] = []
        self.oom_kills_before = self._group.oom_kills() if self._group else 0

    def confine(self) -> None:
        """This and `enter` come once for each step of the task."""
        run = self._run
        step = "host_fault", "bind to cores", str(run["cores"])
        try:
            if run["cores"]:
                self._own_cores = os.sched_getaffinity(0)
                os.sched_setaffinity(0, run["cores"])
            if self._group is not None:  # the kernel refuses a limit that is too small
                step = "setup_failed", "limit memory in", self._group.memory
                self._group.limit_memory(run["memory_ceiling"])
        except OSError as error:
            raise SetupFailed(*step, error) from None

    def enter(self, setting: Setting) -> None:
        """Call this as the task's user, since a file server may give root no rights."""
        run, is_first = self._run, not self._has_scratch
        starter = run["starter"]
        step: tuple[str, str | bytes] = "make the scratch folder", run["scratch"]
        try:
            os.umask(setting["umask"])
            if is_first:
                self._scratch.make(run["scratch"], run["identity"])
                self._has_scratch = True
                for folder in starter["folders"] if starter else ():
                    step = "make the folder", folder
                    os.makedirs(folder, exist_ok=True)

            for name, content in run["files"].items():
                step = "write", f"{run['scratch']}/{name}"
                if not os.path.exists(step[1]):  # by now the disk may be full
                    _write(step[1], content)

            step = "enter the folder", (starter and starter["cwd"]) or setting["cwd"]
            os.chdir(step[1])
            if run["must_not_exist"] and os.path.exists(run["must_not_exist"][0]):
                raise ValueError(run["must_not_exist"][1])
            for output in filter(None, (run["stdout"], run["stderr"])):
                step = "open the output", output["path"]
                is_second = bool(self._outputs) and output == run["stdout"]
                self._outputs.append(_open(output, is_first and not run["rerun"] and not is_second))

            if run["stdin"] is not None:
                step = "open the input", run["stdin"]
                self._input = os.open(run["stdin"], os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
                os.set_blocking(self._input, True)
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None)
            is_in_scratch = os.fsdecode(step[1]).startswith(f"{run['scratch']}/")
            is_ours = not self._has_scratch or (is_in_scratch and number in _BAD_DISK)
            reason = "host_fault" if is_ours or number in _OUT_OF_DESCRIPTORS else "setup_failed"
            raise SetupFailed(reason, *step, error) from None

    def spawn(
        self, command: list[bytes], environment: dict[bytes, bytes], verdict: int | None
    ) -> int:
        stdout, stderr = self._outputs[0], self._outputs[-1]
        pairs = [(stdout, 1), (stderr, 2), (self._input, 0), (verdict, protocol.VERDICT)]
        copies = [(ours, theirs) for ours, theirs in pairs if ours is not None]
        blocked = () if verdict is None else (protocol.ENDING, protocol.MIGRATE)
        try:
            path = _look_up(command[0], environment)
            # A close can hang. If it did so within the exec, so would all that look at /proc.
            return spawning.spawn(path, command, environment, copies, self._opened, blocked)
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None)
            is_short_of_memory = number == errno.ENOMEM and self._group is None
            if is_short_of_memory or number in (errno.EAGAIN, *_OUT_OF_DESCRIPTORS):
                raise SetupFailed("host_fault", "start a process for", command[0], error) from None
            failure = SetupFailed("cannot_start", "run", command[0], error)
            try:  # noqa: SIM105 (contextlib is slow to import)
                os.write(stderr, f"rota: {failure}\n".encode())
            except OSError:
                pass
            raise failure from None

    @property
    def _opened(self) -> list[int]:
        return self._outputs if self._input is None else [*self._outputs, self._input]

    def leave(self) -> None:
        """Once the task has been spawned, the shepherd goes back to how it was."""
        for descriptor in self._opened:
            try:  # noqa: SIM105 (contextlib is slow to import)
                os.close(descriptor)
            except OSError:
                pass  # a file server tells of a failed write here; it is closed all the same
        self._outputs, self._input = [], None
        os.chdir("/")
        if self._own_cores is not None:
            os.sched_setaffinity(0, self._own_cores)

    @property
    def ran_out_of_memory(self) -> bool:
        """Whether the kernel has killed a process for the task's memory."""
        return self._group is not None and self._group.oom_kills() > self.oom_kills_before

    def take_down(self) -> None:
        try:
            if self._group is not None:
                self._group.limit_memory(None)
            if self._has_scratch:
                self._scratch.take_away(self._run["scratch"], self._run["files"])
        except OSError:
            self.is_soiled = True


def _write(path: str, content: bytes) -> None:
    """It may be a script, which is private and may run itself."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
        file.write(content)


def _open(output: Output, is_first_time: bool) -> int:
    """An output is only ever added to."""
    # Without O_NONBLOCK, a named pipe that nobody reads would hang the shepherd.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
    path, must_be_new = output["path"], is_first_time and output["is_named_by_rota"]
    if output["name_inside"] is not None and not must_be_new and os.path.isdir(path):
        path, must_be_new = os.path.join(path, output["name_inside"]), is_first_time
    if output["makes_folder"]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        descriptor = os.open(path, flags | (os.O_EXCL if must_be_new else 0), 0o666)
    except FileExistsError:
        move_aside(path)
        descriptor = os.open(path, flags, 0o666)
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
