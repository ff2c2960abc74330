"""Explains a wait in terms of guarantees: who holds what, and who is being preempted."""

from collections.abc import Iterator

from rota.model.jobs.attempts import Attempt
from rota.model.jobs.ids import format_id
from rota.model.jobs.job import Cause, Job, JobSpec
from rota.model.jobs.states import State
from rota.model.messages.host_reports import PREEMPTED
from rota.model.units import MILLI, Moment, first_few, format_moment, plural
from rota.model.views.explanations import Why
from rota.policies.explain.project_messages import quantity, shortage
from rota.policies.order.job_categories import Category
from rota.policies.placement.resolved_request import ResolvedRequest
from rota.policies.projects.guarantees import GuaranteePool, is_covered
from rota.policies.projects.lending import Lending
from rota.policies.projects.project_tree import GPUS, BudgetPool, ProjectTree
from rota.state.explain.project_usage import used_by_path
from rota.state.scheduling.head_of_line import is_within_limits
from rota.state.scheduling.reclaim import has_guarantee
from rota.state.tables import Tables

_MOST_NAMED, _MOST_HOLDERS = 3, 6


def preempting(tables: Tables, job: Job, now: Moment) -> Why | None:
    """Explains a job that has claimed room, and waits only for preempted tasks to end."""
    if not (claims := tables.claims.of(job)):
        return None
    victims = [
        (attempt, attempt.preemption.kill_at)
        for attempt in tables.attempts.preempted.values()
        if attempt.preemption and not claims[0].checked.isdisjoint(_pools_of(tables, attempt))
    ]
    start = max([now, *(kill_at for _, kill_at in victims)])
    named = first_few([_describe(tables, attempt) for attempt, _ in victims], _MOST_NAMED)
    host, verb = claims[0].allocation[0].host.info.name, "is" if len(victims) == 1 else "are"
    message = (
        f"it is within its project's guarantee, and starts on {host} by {format_moment(start)}; "
        f"{named or 'the borrowers'} {verb} being preempted"
    )
    return Why([Cause("preempting", message), *holders(tables, claims[0].category)], start)


def _pools_of(tables: Tables, attempt: Attempt) -> set[object]:
    return {pool for pool, _ in tables.allocations.of(attempt).charges}


def _describe(tables: Tables, attempt: Attempt) -> str:
    spec = tables.jobs[attempt.job].spec
    return (
        f"job {format_id(attempt.job, spec.task_id(attempt.index))} of {spec.project or spec.user}"
    )


def was_preempted(tables: Tables, job: Job) -> Iterator[Cause]:
    if job.spec.request.preemptible and job.progress.requeued:
        index = job.tasks.first(State.PENDING)
        if tables.jobs.reasons(job, index)[-1:] == [PREEMPTED]:
            task = job.spec.task_id(index)
            what = "it" if task is None else f"task {format_id(job.id, task)}"
            yield Cause("was_preempted", f"{what} was preempted, and waits to run again")


def within_guarantee(tables: Tables, category: Category) -> Iterator[Cause]:
    ways = category.alternatives if has_guarantee(category) else ()
    if any(_lacks_only_room(tables, each) for each in ways):
        message = "it is within its project's guarantee, so borrowers go as soon as that makes room"
        yield Cause("within_guarantee", message)


def _lacks_only_room(tables: Tables, resolved: ResolvedRequest) -> bool:
    """Says whether the task is within its project's guarantee, and within limits and quotas."""
    index, least = tables.hosts.index, resolved.least_of_shared_pools()
    if resolved.gpu_count:
        hosts = index.members(index.with_gpus)
        if not (shares := [n for host in hosts for n in resolved.gpu_shares(host.info).values()]):
            return False
        # With only `--gpu-memory`, these have the number of GPUs, since the share depends on each.
        by_share = {each.shared for match in resolved.matches for each in match.gpu_quotas}
        least = [(pool, n * min(shares) if pool in by_share else n) for pool, n in least]
    node = resolved.access.project
    return (
        node is not None
        and is_within_limits(least)
        and is_covered(node, least, has_gpus=bool(resolved.gpu_count))
    )


def holders(tables: Tables, category: Category) -> Iterator[Cause]:
    """Names who holds each guaranteed resource that the job needs, its own project first."""
    tree, resolved = tables.hosts.categories.projects, category.alternatives[0]
    needed = {"cpus", *(name for name, amount in resolved.requested.items() if amount)}
    needed |= {"memory"} if category.request.memory_with(1) else set()
    needed |= {GPUS, *tree.gpu_measures} if resolved.gpu_count else set()
    if not (measures := sorted(needed & tree.guaranteed)) or resolved.access.project is None:
        return
    used = used_by_path(tables, (row.path for row in tables.jobs.backlog.share_rows()))
    lending, own = Lending(tree, used), {node.path for node in resolved.access.project.lineage}
    for measure in measures:
        parts = []
        for path in sorted(used, key=lambda path: (path not in own, -used[path][measure])):
            guarantee, borrowed = lending.guarantee[path][measure], lending.borrowed[path][measure]
            if guarantee or (borrowed and path.count("/") == 1):
                amounts = {"guaranteed": guarantee, "borrowed": borrowed}
                amounts["lent"] = lending.lent[path][measure]
                shown = tree.resources[measure].format
                terms = ", ".join(f"{shown(n / MILLI)} {word}" for word, n in amounts.items() if n)
                held = quantity(tree, measure, used[path][measure])
                parts.append(f"{path.rpartition('/')[2]} holds {held} ({terms})")
        more = (
            f"; and {plural(len(parts) - _MOST_HOLDERS, 'other')}" if parts[_MOST_HOLDERS:] else ""
        )
        yield Cause("holders", "; ".join(parts[:_MOST_HOLDERS]) + more)


def budget_renewal(category: Category) -> Moment | None:
    """Returns when the last of the spent budgets that the job needs is renewed, if any is spent."""
    pools = (pool for pool, _ in category.alternatives[0].least_of_shared_pools())
    return max(
        (p.renews_at for p in pools if isinstance(p, BudgetPool) and p.external), default=None
    )


def notes(tables: Tables, spec: JobSpec, now: Moment) -> Iterator[str]:
    """Tells a submitter of a wait that the end of other jobs will not shorten."""
    tree = tables.hosts.categories.projects
    if spec.request.preemptible and not tree.guaranteed:
        yield "--preemptible has no effect, since no project has a guarantee on this cluster"
    if not tree.nodes:
        return
    tables.review(now)
    category = tables.hosts.categories.of(spec)
    ways = (each for each in category.alternatives if each.has_its_gpus(tables.hosts.index))
    causes = [_lasting_shortage(tree, each) for each in ways]
    if causes and causes[0] is not None and all(causes):
        yield f"the job will wait: {causes[0].message}"


def _lasting_shortage(tree: ProjectTree, resolved: ResolvedRequest) -> Cause | None:
    for pool, needed in resolved.least_of_shared_pools():
        is_spent = isinstance(pool, BudgetPool) and pool.external
        if is_spent or (isinstance(pool, GuaranteePool) and pool.room_when_idle() < needed):
            return shortage(tree, pool, needed)
    return None
