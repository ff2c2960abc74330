"""Translates Slurm's nodes, tasks, CPUs, GPUs and memory into rota's hosts and ranks."""

import math

from rota.dialects.slurm import Fields, host_lists
from rota.dialects.slurm.options import values
from rota.dialects.slurm.options.given import GivenOptions
from rota.model.errors import Invalid


def named_hosts(given: GivenOptions) -> list[str]:
    """Returns the hosts of --nodelist and --nodefile, each once."""
    listed = given.read("nodelist", _hosts_or_file) or []
    return list(dict.fromkeys(listed + (given.read("nodefile", _hosts_in_file) or [])))


def excluded_hosts(given: GivenOptions) -> list[str]:
    return given.read("exclude", _hosts_or_file) or []


def _hosts_or_file(text: str) -> list[str]:
    return _hosts_in_file(text) if "/" in text else host_lists.expand(text)


def _hosts_in_file(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            lines = file.read(1 << 22).splitlines()
    except OSError as error:
        raise Invalid(f"cannot read it: {error.strerror}") from None
    return host_lists.expand(" ".join(line.partition("#")[0] for line in lines))


class GpuRequest:
    """Holds a count for each way in which Slurm lets a job ask for GPUs, or 0."""

    def __init__(self, given: GivenOptions) -> None:
        names = "gpus", "gpus-per-node", "gpus-per-task"
        asked = [given.read(name, values.gpus) or (None, 0) for name in names]
        in_gres = [(kind, count) for name, kind, count in generic_resources(given) if name == "gpu"]
        types = {kind for kind, count in (*asked, *in_gres) if kind and count}
        if len(types) > 1:
            raise given.refusal("gres" if in_gres else "gpus", "a job has only one type of GPU")
        self.type = next(iter(types), None)
        self.total, self.per_host, self.per_rank = (count for _, count in asked)
        self.per_host = self.per_host or sum(count for _, count in in_gres)

    def on_each_host(self, ranks: int, hosts: int) -> int:
        for_ranks = self.per_rank * math.ceil(ranks / hosts)
        return max(self.per_host, math.ceil(self.total / hosts), for_ranks)

    def __bool__(self) -> bool:
        return bool(self.total or self.per_host or self.per_rank)


def generic_resources(given: GivenOptions) -> list[tuple[str, str | None, int]]:
    is_empty = given.get("gres", "").lower() in ("", "none")
    return [] if is_empty else given.read("gres", values.typed_counts) or []


class Geometry:
    """All hosts of a job get the same CPUs, unless its ranks are free to go wherever they fit."""

    def __init__(self, given: GivenOptions, site: Fields) -> None:
        self._given, self._site = given, site
        self.notes: list[str] = []
        self._gpus = GpuRequest(given)
        self._per_host = given.read("ntasks-per-node", values.count)
        self._rank_cpus = given.read("cpus-per-task", values.count) or 1
        self._named = named_hosts(given)
        self._ranks = given.read("ntasks", values.count)
        if self._ranks is None and self._gpus.total and self._gpus.per_rank:
            self._ranks = math.ceil(self._gpus.total / self._gpus.per_rank)
        self._hosts = self._count_hosts()

    def options(self) -> Fields:
        given, hosts = self._given, self._hosts
        ranks = self._ranks or (self._per_host or 1) * (hosts or 1)
        gpus = self._gpus.on_each_host(ranks, hosts or 1)
        if (per_gpu := given.read("ntasks-per-gpu", values.count)) and not self._ranks:
            ranks = max(gpus, 1) * per_gpu * (hosts or 1)
        on_each_host = math.ceil(ranks / (hosts or 1))
        least_cpus = given.read("mincpus", values.count) or 0
        least_cpus = max(least_cpus, gpus * (given.read("cpus-per-gpu", values.count) or 0))
        rank_cpus = max(self._rank_cpus, math.ceil(least_cpus / on_each_host))

        options: Fields = {"ranks": ranks, "rank_cpus": rank_cpus, "hosts": hosts}
        options |= {"ranks_per_host": self._per_host, "exclusive": "exclusive" in given or None}
        options |= {"host": self._named or None, "exclude_host": excluded_hosts(given) or None}
        options |= {"gpus": gpus or None, "gpu_type": self._gpus.type}
        options |= self._memory(gpus, on_each_host * rank_cpus)
        return {name: value for name, value in options.items() if value is not None}

    def _count_hosts(self) -> int | None:
        """Returns None if the ranks may go to any number of hosts."""
        given, ranks, named = self._given, self._ranks, len(self._named)
        least, most = given.read("nodes", values.count_range) or (0, 0)
        if named and least > named:
            why = "it must name at least as many nodes as --nodes asks for"
            raise given.refusal("nodelist" if "nodelist" in given else "nodefile", why)
        if ranks and least > ranks:
            problem = f"can't run {ranks} processes on {least} nodes"
            self.notes.append(f"{problem}, setting nnodes to {ranks}")
            return ranks
        if named:
            return min(named, most or named, ranks or named)
        needs_even_hosts = self._gpus or self._per_host or {"exclusive", "mincpus"} & given.keys()
        if not least and not needs_even_hosts:
            return None
        return max(least, min(filter(None, (self._fewest_hosts(), most, ranks))))

    def _fewest_hosts(self) -> int:
        ranks, gpus, site = self._ranks or 1, self._gpus, self._site
        fitting = [site["most_cpus"] // self._rank_cpus]
        if gpus.per_rank:
            fitting.append(site["most_gpus"] // gpus.per_rank)
        per_host = self._per_host or min(fitting) or ranks
        for_gpus = math.ceil(gpus.total / (gpus.per_host or site["most_gpus"] or gpus.total or 1))
        return max(math.ceil(ranks / per_host), for_gpus)

    def _memory(self, gpus: int, cpus: int) -> Fields:
        """Takes what the job asks for on each host."""
        given = self._given
        per_host = given.read("mem", values.megabytes)
        per_cpu = given.read("mem-per-cpu", values.megabytes)
        if (per_gpu := given.read("mem-per-gpu", values.megabytes)) is not None:
            if not gpus:
                raise given.refusal("mem-per-gpu", "the job asks for no GPUs")
            per_host = per_gpu * gpus
        if per_host == 0 and "exclusive" not in given:
            self.notes.append("--mem=0 reserves nothing; add --exclusive to get a whole node")
        if per_cpu and "exclusive" in given:  # The host may have too little for all of its CPUs.
            per_host, per_cpu = per_cpu * cpus, None
        amounts = {"memory": per_host, "slot_memory": per_cpu}
        return {name: amount * values.MEGABYTE for name, amount in amounts.items() if amount}
