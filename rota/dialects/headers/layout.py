"""Turns a job's ranks, hosts, GPUs and memory into rota's options."""

import math

from rota.client.record import Fields

MOST_RANK_PROCESSES = 1024
_NATIVE_CPU_OPTIONS = {"cpus", "slots", "pe", "ranks", "ranks_per_host"}


class Layout:
    """What a script asks for. An amount that it does not give is 0."""

    def __init__(self) -> None:
        self.ranks = 0  # on all hosts together
        self.rank_cpus = 1
        self.rank_processes = 1  # how many lines each rank has in the job's host file
        self.hosts = 0  # Without a number, the ranks go to as many hosts as they need.
        self.is_exclusive = False
        self.host_gpus = self.rank_gpus = 0
        # Of these three amounts, the one that gives a host the most memory counts.
        self.job_memory = self.host_memory = self.rank_memory = 0
        self.named_hosts: list[str] = []
        self.excluded_hosts: list[str] = []

    def options(self, native: Fields, site: Fields) -> Fields:
        """`native` has rota's own options, which replace what the script says of the same thing."""
        ranks = self.ranks or 1
        hosts = self.hosts or native.get("hosts") or self._needed_hosts(native, site)
        on_each_host = math.ceil(ranks / (hosts or 1))
        options: Fields = {"host": self.named_hosts, "exclude_host": self.excluded_hosts}
        options |= {"gpus": max(self.host_gpus, self.rank_gpus * on_each_host)}
        options |= {"hosts": hosts, "exclusive": self.is_exclusive}
        if self.ranks:
            options["rank_cpus"] = self.rank_cpus
            if not hosts or ranks % hosts or "ranks" in native:
                options["ranks"] = ranks
            else:  # With --hosts, each host then still gets what the script asks for.
                options["ranks_per_host"] = on_each_host
        options |= self._memory(native.get("hosts") or hosts, on_each_host)
        return {name: value for name, value in options.items() if value}

    def processes_of_rank(self, native: Fields) -> int:
        return 1 if replaces_cpus(native) else self.rank_processes

    def _needed_hosts(self, native: Fields, site: Fields) -> int:
        """GPUs count for each host, so a job with GPUs gets the fewest equal hosts that fit it."""
        needs_equal_hosts = self.host_gpus or self.rank_gpus or self.is_exclusive
        if self.ranks <= 1 or replaces_cpus(native) or not (needs_equal_hosts or "gpus" in native):
            return 0
        fitting = [site["most_cpus"] // self.rank_cpus]
        if self.rank_gpus:
            fitting.append(site["most_gpus"] // self.rank_gpus)
        return math.ceil(self.ranks / (min(fitting) or self.ranks))

    def _memory(self, hosts: int, on_each_host: int) -> Fields:
        ranks = self.ranks or 1
        if hosts or ranks == 1:
            shares = math.ceil(self.job_memory / (hosts or 1)), self.rank_memory * on_each_host
            return {"memory": max(self.host_memory, *shares)}
        of_rank = max(self.rank_memory, math.ceil(self.job_memory / ranks))
        if self.host_memory >= of_rank * ranks:
            return {"memory": self.host_memory}
        # The ranks may be divided in any way, so even a host with one of them must have enough.
        for_cpu = math.ceil(max(of_rank, self.host_memory) / self.rank_cpus)
        return {"slot_memory": for_cpu}


def replaces_cpus(native: Fields) -> bool:
    return not _NATIVE_CPU_OPTIONS.isdisjoint(native)
