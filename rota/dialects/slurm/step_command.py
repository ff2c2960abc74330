"""Translates the options of `srun` into a step, with Slurm's variables and files for its ranks."""

import math
import os

from rota.client.jobs import local_terminal
from rota.client.steps.booking import BookedStep
from rota.client.steps.mpi_launch import LOCAL_RANK, RANK, find_program
from rota.client.steps.rank_plans import Rank, StepCommand
from rota.dialects.slurm import Fields, environment, file_patterns, host_lists, job_variables
from rota.dialects.slurm.options import values
from rota.dialects.slurm.options.geometry import GpuRequest, excluded_hosts, named_hosts
from rota.dialects.slurm.options.given import GivenOptions
from rota.dialects.slurm.options.translation import open_mode
from rota.model.errors import Invalid
from rota.protocol.cluster_folder import this_user

_DISTRIBUTIONS = ("block", "cyclic", "*", "")
_SHAPE_OPTIONS = {
    "ntasks",
    "ntasks-per-node",
    "nodes",
    "nodelist",
    "nodefile",
    "exclude",
    "relative",
}


class SlurmStep(StepCommand):
    def __init__(self, given: GivenOptions, words: list[str], of_job: dict[str, str]) -> None:
        """`of_job` has the job's variables, if this process lacks them."""
        variables = dict(os.environ) | of_job
        self._job_hosts = host_lists.expand(variables.get("SLURM_JOB_NODELIST", ""))
        super().__init__(words, _request(given, words[0], self._job_hosts))
        if not of_job and not given.keys() & _SHAPE_OPTIONS:
            self.request |= _shape_from_variables(variables)
        self._given = given
        cpus = host_lists.expand_counts(variables.get("SLURM_JOB_CPUS_PER_NODE", ""))
        self._host_cpus = dict(zip(self._job_hosts, cpus, strict=False))
        self._ranks_by_host: dict[str, str] = {}
        base = {"PATH": variables.get("PATH", os.defpath)}
        exported = given.read("export", lambda text: environment.exported(text, variables, base))
        self.variables = exported or variables
        self.cwd = os.path.normpath(os.path.join(self.cwd, given.get("chdir") or "."))
        inherited_cpus = variables.get("SLURM_CPUS_PER_TASK", "")
        if "cpus-per-task" not in given and inherited_cpus.isdecimal():
            self.threads = int(inherited_cpus)
        self.has_labels, self.is_unbuffered = "label" in given, "unbuffered" in given
        self.is_cyclic = given.read("distribution", _is_cyclic) or False
        self.terminal_size = local_terminal.size() if "pty" in given else None
        self.ends_on_failure = bool(given.read("kill-on-bad-exit", _is_on))
        self.time_limit = given.read("time", values.time_limit)
        self.longest_wait = given.read("wait", lambda text: values.count(text, least=0))
        self.appends = given.read("open-mode", open_mode) == "append"
        is_on_path = find_program(words[0], self.cwd, self.variables) is not None
        if not is_on_path and find_program(f"./{words[0]}", self.cwd, {}):  # Slurm looks here too.
            self.words = [f"./{words[0]}", *words[1:]]
        self.choose_launcher(asks_for_mpi=given.read("mpi", _is_pmi) or False)

    @property
    def has_own_files(self) -> bool:
        patterns = self._pattern(1), self._pattern(2)
        return any(each.isdecimal() or file_patterns.differs_by_rank(each) for each in patterns)

    def mpi_exports(self) -> str:
        ranks = "SLURM_PROCID=" + RANK, "SLURM_LOCALID=" + LOCAL_RANK
        return " ".join([super().mpi_exports(), *ranks])

    def status_if_not_started(self, status: int, error_number: int) -> int:
        return error_number

    def step_variables(self, step: BookedStep, ranks: list[Rank]) -> dict[str, str]:
        hosts, counts = ([part[key] for part in step.parts] for key in ("host", "ranks"))
        numbers: dict[str, list[str]] = {host: [] for host in hosts}
        for rank in ranks:
            numbers[rank.host].append(str(rank.number))
        self._ranks_by_host = {host: ",".join(own) for host, own in numbers.items()}
        variables = job_variables.of_step(step.number, hosts, counts)
        if self._given.keys() & {"cpus-per-task", "exact", "exclusive"}:
            self._host_cpus = {host: len(own) * step.rank_cpus for host, own in numbers.items()}
        for key in ("cpus-per-task", "ntasks-per-node", "job-name"):
            if key in self._given:
                variables[f"SLURM_{key.upper().replace('-', '_')}"] = self._given[key]
        return variables

    def rank_variables(self, rank: Rank) -> dict[str, str]:
        variables = {
            "SLURM_PROCID": str(rank.number),
            "SLURM_LOCALID": str(rank.local_number),
            "SLURM_NODEID": str(rank.host_index),
            "SLURM_GTIDS": self._ranks_by_host[rank.host],
            "SLURMD_NODENAME": rank.host,
        }
        cpus = self._host_cpus.get(rank.host)
        return variables | ({"SLURM_CPUS_ON_NODE": str(cpus)} if cpus else {})

    def input_of(self, step: BookedStep, rank: Rank) -> str | bool:
        source = self._given.get("input") or "all"
        if source.lower() in ("all", "none"):
            return source.lower() == "all"
        return int(source) == rank.number if source.isdecimal() else self._path(source, step, rank)

    def output_of(self, step: BookedStep, rank: Rank, stream: int) -> str | None:
        pattern = self._pattern(stream)
        if pattern.lower() == "none" or (pattern.isdecimal() and int(pattern) != rank.number):
            return os.devnull
        return self._path(pattern, step, rank) if file_patterns.differs_by_rank(pattern) else None

    def open_outputs(self, step: BookedStep) -> tuple[int, int]:
        """A file that all ranks share is written from here, as in Slurm."""
        opened: dict[str, int] = {}
        descriptors = [1, 2]
        for stream in (1, 2):
            pattern = self._pattern(stream)
            is_file = pattern.lower() not in ("all", "none") and not pattern.isdecimal()
            if is_file and not file_patterns.differs_by_rank(pattern):
                path = self._path(pattern, step, Rank(0, step.parts[0]["host"], 0, 0))
                opened[path] = opened.get(path) or self.open_file(path)
                descriptors[stream - 1] = opened[path]
        return descriptors[0], descriptors[1]

    def _pattern(self, stream: int) -> str:
        return (stream == 2 and self._given.get("error")) or self._given.get("output") or "all"

    def _path(self, pattern: str, step: BookedStep, rank: Rank) -> str:
        job, _, task = step.task.partition(".")
        own_id = self.variables.get("SLURM_JOB_ID", job)
        ids = {"A": job, "a": task or file_patterns.NO_TASK, "j": own_id, "s": str(step.number)}
        ids |= {"J": f"{own_id}.{step.number}", "n": str(rank.host_index), "t": str(rank.number)}
        names = {"N": rank.host, "u": this_user(), "x": self.variables.get("SLURM_JOB_NAME", "")}
        return os.path.join(self.cwd, file_patterns.fill(pattern, ids | names))


def _request(given: GivenOptions, program: str, job_hosts: list[str]) -> Fields:
    hosts, gpus = named_hosts(given), GpuRequest(given)
    least, most = given.read("nodes", values.count_range) or (0, 0)
    ranks = given.read("ntasks", values.count)
    host_count = max(least, min(most, len(job_hosts)))
    if gpus.total and not host_count and not hosts:  # Only this command knows it as a total.
        host_count = min(filter(None, (len(job_hosts) or 1, ranks, gpus.total)))
    skipped = job_hosts[: given.read("relative", lambda text: values.count(text, least=0)) or 0]
    return {
        "name": given.get("job-name") or os.path.basename(program) or "step",
        "ranks": ranks,
        "rank_cpus": given.read("cpus-per-task", values.count),
        "ranks_per_host": given.read("ntasks-per-node", values.count),
        "host_count": host_count or None,
        "hosts": hosts,
        "excluded_hosts": [*excluded_hosts(given), *skipped],
        "gpus": max(gpus.per_host, math.ceil(gpus.total / (host_count or len(hosts) or 1))),
        "rank_gpus": gpus.per_rank,
        "overlap": "overlap" in given or "overcommit" in given,
    }


def _shape_from_variables(variables: dict[str, str]) -> Fields:
    """A script may export other numbers of tasks than its job was given, for its steps."""
    of_job = host_lists.expand_counts(variables.get("SLURM_TASKS_PER_NODE", ""))
    ranks, per_host = (variables.get(f"SLURM_{name}", "") for name in ("NTASKS", "NTASKS_PER_NODE"))
    if ranks.isdecimal():
        return {"ranks": int(ranks)} if 0 < int(ranks) != sum(of_job) else {}
    return {"ranks_per_host": int(per_host) or None} if per_host.isdecimal() else {}


def _is_cyclic(text: str) -> bool:
    """Only the first level matters. The others are about sockets and cores."""
    if (across_hosts := text.lower().replace(",", ":").partition(":")[0]) not in _DISTRIBUTIONS:
        raise Invalid("rota has only the distributions block and cyclic")
    return across_hosts == "cyclic"


def _is_pmi(text: str) -> bool:
    if text != "none" and not text.startswith("pmi"):
        raise Invalid("write none, pmi2 or pmix")
    return text != "none"


def _is_on(text: str) -> bool:
    return values.count(text or "1", least=0) > 0
