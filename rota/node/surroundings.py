"""What a shepherd sets up round one task, and takes down after it."""

from __future__ import annotations

import os

from rota.node.cgroups import Group
from rota.node.scratch import Scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.node.notes import Output, Run, Setting


class SetupFailed(Exception):
    def __init__(self, what: str, name: str | bytes, error: OSError) -> None:
        shown = os.fsencode(name).decode(errors="replace")
        super().__init__(f"cannot {what} {shown}: {error.strerror}")


class Surroundings:
    """posix_spawn can set none of this for the child, so the shepherd takes it on itself."""

    def __init__(self, run: Run, group: Group | None, scratch: Scratch) -> None:
        self._run = run
        self._group = group if run["memory_ceiling"] else None
        self._own_cores: set[int] | None = None
        self._scratch = scratch
        self._has_scratch = False
        self.input: int | None = None
        self.outputs: list[int] = []
        self.oom_kills_before = self._group.oom_kills() if self._group else 0

    def confine(self) -> None:
        """This and `enter` come once for each step of the task."""
        run = self._run
        step = "bind to cores", str(run["cores"])
        try:
            if run["cores"]:
                self._own_cores = os.sched_getaffinity(0)
                os.sched_setaffinity(0, run["cores"])
            if self._group is not None:
                step = "limit memory in", self._group.memory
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

            step = "enter the folder", (starter and starter["cwd"]) or setting["cwd"]
            os.chdir(step[1])
            for output in filter(None, (run["stdout"], run["stderr"])):
                step = "open the output", output["path"]
                self.outputs.append(_open(output, output["truncate"] and is_first))

            if run["stdin"] is not None:
                step = "open the input", run["stdin"]
                self.input = os.open(run["stdin"], os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
                os.set_blocking(self.input, True)

            for name, content in run["files"].items():
                step = "write", f"{run['scratch']}/{name}"
                with open(step[1], "wb") as file:
                    file.write(content)
        except OSError as error:
            raise SetupFailed(*step, error) from None

    def leave(self) -> None:
        """Once the task has been spawned, the shepherd goes back to how it was."""
        while self.outputs:
            os.close(self.outputs.pop())
        if self.input is not None:
            os.close(self.input)
            self.input = None
        os.chdir("/")
        if self._own_cores is not None:
            os.sched_setaffinity(0, self._own_cores)

    def take_down(self) -> bool:
        """Says whether the kernel killed a process for the task's memory."""
        if self._group is not None:
            self._group.limit_memory(None)
        if self._has_scratch:
            self._scratch.take_away(self._run["scratch"])
        return self._group is not None and self._group.oom_kills() > self.oom_kills_before


def _open(output: Output, truncate: bool) -> int:
    # Without O_NONBLOCK, a named pipe that nobody reads would hang the shepherd.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
    path = output["path"]
    if output["name_inside"] is not None and os.path.isdir(path):
        path = os.path.join(path, output["name_inside"])
    descriptor = os.open(path, flags | (os.O_TRUNC if truncate else 0), 0o666)
    os.set_blocking(descriptor, True)
    return descriptor
