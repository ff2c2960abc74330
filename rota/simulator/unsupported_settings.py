"""Lists and replaces the settings that a replay cannot honour, since the log says too little."""

from collections.abc import Iterator

from msgspec.structs import replace

from rota.model.settings.ordering import DEFAULT_LEAF, ShareNode
from rota.model.settings.queues import QueueSettings
from rota.model.settings.site import Settings
from rota.model.units import first_few
from rota.model.wildcards import list_matches_host
from rota.simulator.job_requests import resources_with_values
from rota.simulator.workload import SINGLE_HOST, Workload

_MAX_NAMES = 5


def caveats(workload: Workload, settings: Settings) -> Iterator[str]:
    if workload.is_one_host and (keys := _host_settings(settings)):
        yield f'all CPUs are in one host, "{SINGLE_HOST}", which changes the meaning of {keys}'
    if workload.is_one_host and (moved := _queues_elsewhere(settings)):
        yield f"the jobs of {first_few(moved, _MAX_NAMES)} may use the whole machine"
    if by_group := [name for name, queue in settings.queues.items() if unix_groups_of(queue)]:
        queues = first_few(by_group, _MAX_NAMES)
        yield f"Unix groups are not known, so the owners of jobs in {queues} count as members"
    if settings.shares.usage.memory or settings.shares.usage.io:
        yield "shares.usage counts no memory or I/O in a replay"
    if settings.shares.earlier_usage:
        yield "shares.earlier_usage is left out"
    if settings.jobs.submit_hook is not None:
        yield "jobs.submit_hook is not run"

    requests = {job.request for job in workload.jobs if job.request is not None}
    can_borrow = workload.is_all_preemptible or any(each.preemptible for each in requests)
    if _has_guarantee(settings.shares.tree) and not can_borrow:
        yield "no job is preemptible, so nothing that is guaranteed is lent; try --preemptible too"
    wanted = {name for each in requests for name, _ in (*each.wants, *each.prefers)}
    if ignored := sorted(wanted - resources_with_values(workload, settings)):
        yield f"requests for {first_few(ignored, _MAX_NAMES)} are ignored, for lack of values"

    if unknown := {job.queue for job in workload.jobs} - {"", *settings.queues}:
        yield f"the jobs of {first_few(sorted(unknown), _MAX_NAMES)} go to the default queue"
    owners = {name for job in workload.jobs for name in (job.user, job.project)}
    if idle := set(_leaves(settings.shares.tree)) - {DEFAULT_LEAF, *owners}:
        yield f"there are no jobs of {first_few(sorted(idle), _MAX_NAMES)} in the share tree"


def for_one_host(settings: Settings) -> Settings:
    """Moves every queue to the single host, without the limits that were meant for a real one."""
    queues = {name: replace(q, default_slot_memory=None) for name, q in settings.queues.items()}
    for name in _queues_elsewhere(settings):
        queues[name] = replace(queues[name], hosts=("*",), slots=None, overrides={})
    return replace(settings, queues=queues)


def unix_groups_of(queue: QueueSettings) -> frozenset[str]:
    """Returns the Unix groups that the queue's `users` name."""
    return frozenset(member[1:] for member in queue.users or () if member.startswith("%"))


def _queues_elsewhere(settings: Settings) -> list[str]:
    return [
        name
        for name, queue in settings.queues.items()
        if queue.hosts and not list_matches_host(queue.hosts, SINGLE_HOST, settings.host_groups)
    ]


def _host_settings(settings: Settings) -> str:
    queues = settings.queues.values()
    used = {
        "a queue's hosts": any(each.hosts != ("*",) or each.overrides for each in queues),
        "a queue's slots": any(each.slots is not None for each in queues),
        "quotas on hosts": any(rule.hosts for quota in settings.quotas for rule in quota.all_rules),
    }
    return ", ".join(key for key, is_used in used.items() if is_used)


def _has_guarantee(tree: dict[str, ShareNode]) -> bool:
    return any(node.guarantee or _has_guarantee(node.children) for node in tree.values())


def _leaves(tree: dict[str, ShareNode]) -> Iterator[str]:
    for name, node in tree.items():
        yield from _leaves(node.children) if node.children else [name]
