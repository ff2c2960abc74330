"""Lists the settings that a replay cannot honour, because the log does not say enough."""

from collections.abc import Iterator

from rota.model.settings.ordering import DEFAULT_LEAF, ShareNode
from rota.model.settings.site import Settings
from rota.model.units import first_few
from rota.simulator.workload import SINGLE_HOST, Workload

_MAX_NAMES = 5


def caveats(workload: Workload, settings: Settings) -> Iterator[str]:
    is_one_host = [host.name for host in workload.hosts] == [SINGLE_HOST]
    if is_one_host and (keys := _host_settings(settings)):
        yield f'all CPUs are in one host, "{SINGLE_HOST}", which changes the meaning of {keys}'
    if settings.shares.usage.memory or settings.shares.usage.io:
        yield "shares.usage counts no memory or I/O in a replay"
    if settings.shares.earlier_usage:
        yield "shares.earlier_usage is left out"
    if settings.jobs.submit_hook is not None:
        yield "jobs.submit_hook is not run"

    if unknown := {job.queue for job in workload.jobs} - {"", *settings.queues}:
        yield f"the jobs of {first_few(sorted(unknown), _MAX_NAMES)} go to the default queue"
    owners = {name for job in workload.jobs for name in (job.user, job.project)}
    if idle := set(_leaves(settings.shares.tree)) - {DEFAULT_LEAF, *owners}:
        yield f"the log has no jobs of {first_few(sorted(idle), _MAX_NAMES)} in the share tree"


def _host_settings(settings: Settings) -> str:
    queues = settings.queues.values()
    used = {
        "a queue's hosts": any(each.hosts != ("*",) or each.overrides for each in queues),
        "a queue's slots": any(each.slots is not None for each in queues),
        "quotas on hosts": any(rule.hosts for quota in settings.quotas for rule in quota.all_rules),
    }
    return ", ".join(key for key, is_used in used.items() if is_used)


def _leaves(tree: dict[str, ShareNode]) -> Iterator[str]:
    for name, node in tree.items():
        yield from _leaves(node.children) if node.children else [name]
