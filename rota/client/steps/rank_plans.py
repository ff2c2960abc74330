"""Says what each rank of a step runs, and with which variables and streams."""

from __future__ import annotations

import os

from rota.client.record import Fields
from rota.client.steps.booking import BookedStep
from rota.client.submit.submission import current_folder, current_umask
from rota.node.steps.rank_streams import open_output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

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
        self.appends = True  # to the ranks' own output files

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


def plans(step: BookedStep, command: StepCommand, ranks: list[Rank]) -> Iterator[Plan]:
    """Yields the plan for each part of the step."""
    variables = command.variables | command.step_variables(step, ranks)
    has_default_size = not any(map(command.request.get, ("ranks", "ranks_per_host", "rank_cpus")))
    threads = None if has_default_size and step.rank_cpus == 1 else step.rank_cpus
    by_host: list[list[RankPlan]] = [[] for _ in step.parts]
    for rank in ranks:
        by_host[rank.host_index].append(_rank_plan(step, command, rank))
    for own in by_host:
        yield {
            "number": step.number,
            "words": command.words,
            "cwd": command.cwd,
            "umask": current_umask(),
            "variables": variables,
            "threads": command.threads or threads,
            "ranks": own,
            "label_width": len(str(step.size - 1)) if command.has_labels else 0,
            "in_whole_lines": step.size > 1 and not command.is_unbuffered,
            "appends": command.appends,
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
