"""Says in words which limits the hosts' kernels enforce, for `rota hosts` and `rota doctor`."""

from typing import NamedTuple

from rota.client.record import Fields
from rota.model.units import plural

_WORDS = {
    "memory": "memory",
    "swap": "swap",
    "processes": "process counts",
    "cpu_weights": "CPU weights",
    "cores": "bound cores",
    "gpus": "GPU access",
    "freeze": "suspension",
    "kill": "killing",
}
_FOR_GPUS = "for GPU access, run rota as root with cgroups of version 2 and the right to use BPF"


class Summary(NamedTuple):
    hosts: str
    text: str
    remedy: str | None
    limits_memory: bool


def summarize(hosts: list[Fields]) -> list[Summary]:
    """Returns one summary for each set of hosts that are alike."""
    alike: dict[Summary, list[str]] = {}
    for host in hosts:
        if host["load"] and host["state"] != "down":
            alike.setdefault(_describe(host), []).append(host["name"])
    return [summary._replace(hosts=_name_hosts(names)) for summary, names in alike.items()]


def _describe(host: Fields) -> Summary:
    enforcement = host["load"]["enforcement"]
    enforced, remedies = enforcement["enforced"], list(enforcement["remedies"])
    if not enforced:
        text = "the kernel enforces no limit, so rota samples the jobs and sends signals"
        return Summary("", text, "; ".join(remedies), limits_memory=False)

    relevant = [name for name in _WORDS if name != "gpus" or host["gpus"]]
    text = "cgroups handle " + ", ".join(_WORDS[name] for name in relevant if name in enforced)
    if missing := [name for name in relevant if name not in enforced]:
        text += "; they do not handle " + ", ".join(_WORDS[name] for name in missing)
    if "gpus" in missing:
        remedies.append(_FOR_GPUS)
    return Summary("", text, "; ".join(remedies) or None, limits_memory=True)


def _name_hosts(names: list[str]) -> str:
    if len(names) <= 2:
        return " and ".join(names)
    return f"{names[0]} and {plural(len(names) - 1, 'other host')}"
