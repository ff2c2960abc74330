"""Checks that the CPUs and GPUs of a job or an advance reservation make sense together."""

from rota.model.errors import Refused
from rota.model.jobs.request import ResourceRequest
from rota.policies.placement.gpu_selection import is_type
from rota.state.tables import Tables


def check_resources(request: ResourceRequest) -> None:
    resources = request.resources
    if resources.gpu_type and not resources.gpu_count:
        raise Refused("--gpu-type needs --gpus or --gpu-memory")
    if resources.gpu_memory and 0 < resources.gpus < 1:
        raise Refused(
            f"--gpu-memory and --gpus {resources.gpus:g} both ask for part of a GPU; "
            "leave one out, or set it to 0"
        )
    if (request.parallel_environment or request.whole_hosts) and resources.has_part_of_cpu:
        option = "--exclusive" if request.whole_hosts else "--pe"
        raise Refused(f"{option} takes whole CPUs, so it cannot go with --cpus {resources.cpus}")


def unknown_gpu_types(tables: Tables, wanted: str) -> list[str]:
    """Notes each type in a list that no host has, since the job would run and hide the mistake."""
    if "(" in wanted:  # Its commas may be inside brackets.
        return []
    hosts = *tables.hosts, *tables.launchable.hosts
    names = {name for host in hosts for name in host.info.gpus.values()}
    unknown = (each for each in wanted.split(",") if not any(is_type(each, name) for name in names))
    return [f'no host has a GPU of type "{each}"' for each in unknown]
