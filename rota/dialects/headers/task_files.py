"""Prepares, on a task's host, the logs, the host file and the variables of a dialect's job."""

import json
import os
from typing import TYPE_CHECKING

from rota.model.dialects import VARIABLE_LIST
from rota.model.files.staged_paths import WORK_FOLDER
from rota.model.jobs.launch import Launch
from rota.model.jobs.rank_counts import ranks_by_host
from rota.model.messages.host_orders import Start

if TYPE_CHECKING:
    from rota.node.shepherd.message_types import Output, Run

# With these, `mpirun` starts one process for each line of the host file.
_HOST_FILE_VARIABLES = (
    "OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile", "HYDRA_HOST_FILE",
)  # fmt: skip


def set_log_mode(output: "Output", name: bytes, *, empties: bool) -> None:
    """A file with this job's id in its name is another cluster's, so it is moved, not emptied."""
    has_id = b"{job" in name or b"{task_number" in name
    output["is_named_by_rota"], output["is_emptied"] = empties and has_id, empties
    output["makes_folder"] = True


class TaskFiles:
    def __init__(self, run: "Run", order: Start, launch: Launch) -> None:
        self._run, self._order, self._launch = run, order, launch
        origin = json.loads(launch.origin or "")
        logs = ("stdout", run["stdout"], launch.stdout), ("stderr", run["stderr"], launch.stderr)
        for stream, output, name in logs:
            if output is not None and name is not None:
                set_log_mode(output, name, empties=stream in origin["emptied"])

        # Only a parallel task has an agent through which `mpirun` knows hosts by rota's names.
        cpus = {grant.host: grant.resources.slots for grant in order.grants}
        cpus = cpus or {os.uname().nodename: order.resources.slots}
        counts = list(cpus.values())
        if order.ranks is not None:
            counts = ranks_by_host(order.ranks.count, order.ranks.cpus, counts)
        each = origin["rank_processes"]
        self.processes = {host: count * each for host, count in zip(cpus, counts, strict=True)}
        self.host_of_each_process = [
            host for host, count in self.processes.items() for _ in range(count)
        ]
        self.host_file = self.write("host_of_each_process", self.host_of_each_process)

    def write(self, name: str, lines: list[str]) -> str:
        """Adds a file to the task's scratch folder, and returns its path."""
        self._run["files"][name] = "".join(f"{line}\n" for line in lines).encode()
        return f"{self._run['scratch']}/{name}"

    def copy_of_folder(self) -> str | None:
        """Returns the snapshot or the staging folder that stands for the job's folder, if any."""
        if self._order.kinds is not None and self._order.kinds.staging is not None:
            return f"{self._run['scratch']}/{WORK_FOLDER}"
        return None if self._launch.snapshot is None else os.fsdecode(self._launch.snapshot)

    def add_variables(self, variables: dict[str, str]) -> None:
        variables = variables | dict.fromkeys(_HOST_FILE_VARIABLES, self.host_file)
        encoded = {name.encode(): os.fsencode(value) for name, value in variables.items()}
        names = b" ".join(sorted({*encoded, *self._launch.variables}))
        self._run["variables"] |= encoded | {VARIABLE_LIST.encode(): names}
