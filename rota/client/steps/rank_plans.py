"""Says what each rank of a step runs, and with which variables and streams."""

from __future__ import annotations

import os

from rota.client.record import Fields
from rota.client.steps import mpi_launch
from rota.client.steps.booking import BookedStep
from rota.client.submit.inherited import current_folder, current_umask
from rota.model.errors import Invalid
from rota.node.steps.rank_streams import open_output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.node.steps.messages import Plan, RankPlan


class Rank:
    def __init__(self, number: int, host: str, host_index: int, local_number: int) -> None:
        self.number, self.host = number, host
        self.host_index = host_index  # among the step's hosts
        self.local_number = local_number  # among the step's ranks on its host


class StepCommand:
    """What a step runs. A dialect overrides the methods to add its own variables and files."""

    def __init__(self, words: list[str], request: Fields) -> None:
        self.words = words
        self.request = request  # the fields of a `StepRequest`
        self.cwd = current_folder()
        self.variables = dict(os.environ)
        # With None, rota chooses OMP_NUM_THREADS, unless the caller has chosen it.
        self.threads: int | None = None
        self.has_labels = False
        self.is_unbuffered = False
        self.is_cyclic = False  # Ranks go to the hosts in turn, and not in blocks.
        self.terminal_size: tuple[int, int] | None = None  # for rank 0
        self.ends_on_failure = True  # When one rank fails, the others are ended.
        self.time_limit: float | None = None
        self.longest_wait: float | None = None  # for the other ranks, once the first has ended
        self.appends = True  # to the ranks' own output files

        self.uses_mpirun = False

    def choose_launcher(self, *, asks_for_mpi: bool = False) -> None:
        """Call this last. An MPI program is started through `mpirun`, and so is one that asks."""
        program = mpi_launch.find_program(self.words[0], self.cwd, self.variables)
        is_linked = mpi_launch.is_mpi_program(program)
        if not (is_linked or asks_for_mpi) or self.terminal_size is not None:
            return
        self.uses_mpirun = bool(mpi_launch.find_program("mpirun", self.cwd, self.variables))
        if is_linked and not self.uses_mpirun:
            raise Invalid(f"{self.words[0]} is an MPI program, so its mpirun must be on PATH")
        has_own_options = self.has_labels or self.is_cyclic or self.request.get("rank_gpus")
        has_gpus = self.request.get("gpus") and self.request.get("host_count") != 1
        if self.uses_mpirun and (has_own_options or has_gpus or self.has_own_files):
            raise Invalid(
                "an MPI program is started by mpirun, so its ranks cannot have labels, files or "
                "GPUs of their own, or a cyclic order"
            )

    @property
    def has_own_files(self) -> bool:
        """Says whether the ranks' output goes to different files."""
        return False

    def mpi_exports(self) -> str:
        """Returns the shell's assignments of the variables of a rank that `mpirun` starts."""
        return f"ROTA_STEP_RANK={mpi_launch.RANK} ROTA_STEP_LOCAL_RANK={mpi_launch.LOCAL_RANK}"

    def status_if_not_started(self, status: int, error_number: int) -> int:
        return status

    def step_variables(self, step: BookedStep, ranks: list[Rank]) -> dict[str, str]:
        return {}

    def rank_variables(self, rank: Rank) -> dict[str, str]:
        return {}

    def input_of(self, step: BookedStep, rank: Rank) -> str | bool:
        """Returns a path, or whether the rank gets this process's input."""
        return True

    def output_of(self, step: BookedStep, rank: Rank, stream: int) -> str | None:
        """Returns the path of a file for the rank's host to open, or None."""
        return None

    def open_outputs(self, step: BookedStep) -> tuple[int, int]:
        """Returns the descriptors that get all other output."""
        return 1, 2

    def open_file(self, path: str) -> int:
        return open_output(path, appends=self.appends)


def ranks_of(step: BookedStep, *, is_cyclic: bool) -> list[Rank]:
    places = [(at, local) for at, part in enumerate(step.parts) for local in range(part["ranks"])]
    if is_cyclic:
        places.sort(key=lambda place: place[1])
    return [
        Rank(number, step.parts[at]["host"], at, local) for number, (at, local) in enumerate(places)
    ]


def plans(step: BookedStep, command: StepCommand, ranks: list[Rank]) -> dict[str, Plan]:
    """Returns the plan for each host that needs an agent. With `mpirun`, only the first does."""
    words, variables = command.words, command.variables | command.step_variables(step, ranks)
    has_default_size = not any(map(command.request.get, ("ranks", "ranks_per_host", "rank_cpus")))
    threads = None if has_default_size and step.rank_cpus == 1 else step.rank_cpus
    if command.uses_mpirun:
        counts = {part["host"]: part["ranks"] for part in step.parts}
        words = mpi_launch.command(words, counts, command.mpi_exports())
        variables, ranks, threads = variables | mpi_launch.VARIABLES, ranks[:1], step.rank_cpus
    by_host: dict[str, list[RankPlan]] = {}
    for rank in ranks:
        by_host.setdefault(rank.host, []).append(_rank_plan(step, command, rank))
    umask = current_umask()
    return {
        host: {
            "number": step.number,
            "words": words,
            "cwd": command.cwd,
            "umask": umask,
            "variables": variables,
            "threads": command.threads or threads,
            "ranks": own,
            "label_width": len(str(step.size - 1)) if command.has_labels else 0,
            "in_whole_lines": step.size > 1 and not command.is_unbuffered,
            "appends": command.appends,
        }
        for host, own in by_host.items()
    }


def _rank_plan(step: BookedStep, command: StepCommand, rank: Rank) -> RankPlan:
    gpus = list(step.parts[rank.host_index].get("gpus", ()))
    if each := command.request.get("rank_gpus"):
        gpus = gpus[rank.local_number * each :][:each]
    variables = {
        "ROTA_STEP_ID": str(step.number),
        "ROTA_STEP_RANK": str(rank.number),
        "ROTA_STEP_LOCAL_RANK": str(rank.local_number),
        "ROTA_STEP_SIZE": str(step.size),
        "ROTA_STEP_FIRST_HOST": step.parts[0]["host"],
    }
    has_terminal = command.terminal_size is not None
    return {
        "rank": rank.number,
        "variables": variables | command.rank_variables(rank),
        "gpus": gpus,
        "stdin": False if has_terminal else command.input_of(step, rank),
        "stdout": command.output_of(step, rank, 1),
        "stderr": command.output_of(step, rank, 2),
        "terminal": command.terminal_size if rank.number == 0 else None,
    }
