"""Tracks whom each job belongs to, and what each owner has running and ready."""

from collections.abc import Mapping

from sortedcontainers import SortedList

from rota.model.jobs.job import Job
from rota.model.settings.ordering import TicketHolder
from rota.model.settings.site import Settings
from rota.model.units import Cpus, add_cpus
from rota.policies.order.share_tree import Node, ShareTree

OVERRIDE, FUNCTIONAL, SHARE_TREE = "OFS"
KINDS = ("user", "project", "department")


class Holder:
    """Something that earns tickets: a user, project or department, or a share tree leaf."""

    __slots__ = ("functional_shares", "override_tickets", "ready", "running")

    def __init__(self, entitled: TicketHolder | None, *, in_share_tree: bool = False) -> None:
        self.functional_shares = entitled.functional_shares if entitled else 0.0
        self.override_tickets = entitled.override_tickets if entitled else 0.0
        self.running = 0  # tasks
        # Its ready jobs in order, for each ticket policy that divides its tickets among them.
        amounts = {FUNCTIONAL: self.functional_shares, OVERRIDE: self.override_tickets}
        self.ready = {policy: SortedList() for policy, amount in amounts.items() if amount}
        if in_share_tree:
            self.ready[SHARE_TREE] = SortedList()


class Owner:
    """A user in one project and department."""

    __slots__ = ("holders", "leaf", "leaf_holder", "sharers", "user")

    def __init__(self, holders: dict[str, Holder], leaf: Node, leaf_holder: Holder) -> None:
        self.holders = holders  # by kind
        self.user = holders["user"]
        self.leaf, self.leaf_holder = leaf, leaf_holder
        # The holders that share out tickets among their ready jobs.
        self.sharers = [holder for holder in (*holders.values(), leaf_holder) if holder.ready]


class Owners:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.tree = ShareTree(settings.shares)
        self._owners: dict[tuple[str, str | None, str | None], Owner] = {}
        self._holders: dict[object, Holder] = {}
        self.running: dict[int, tuple[Job, int]] = {}  # by id, with how many tasks are on hosts
        self.busy: dict[Owner, int] = {}  # those with tasks on hosts, and how many
        self._held: dict[int, tuple[int, Cpus]] = {}  # the tasks and slots of the same jobs
        self.with_job_share: dict[int, Job] = {}  # the ready jobs that have a job share

    def of(self, job: Job) -> Owner:
        spec = job.spec
        key = spec.user, spec.project, spec.department
        owner = self._owners.get(key)
        if owner is None:
            settings = self._settings
            tables: list[Mapping[str, TicketHolder]]
            tables = [settings.users, settings.projects, settings.departments]
            holders = {
                kind: self._holders.setdefault((kind, name), Holder(table.get(name)))
                for kind, name, table in zip(KINDS, key, tables, strict=True)
                if name is not None
            }
            leaf = self.tree.leaf(spec.account)
            counts_jobs = settings.shares.rule == "gridengine"
            leaf_holder = self._holders.setdefault(leaf, Holder(None, in_share_tree=counts_jobs))
            owner = self._owners[key] = Owner(holders, leaf, leaf_holder)
        return owner

    def tasks_of(self, job: Job) -> int:
        return self.running[job.id][1] if job.id in self.running else 0

    def user_running(self, user: str) -> int:
        holder = self._holders.get(("user", user))
        return holder.running if holder else 0

    def set_running(self, job: Job, tasks: int, slots: Cpus) -> bool:
        """Returns whether anything changed. Look-ahead tasks count here, but hold no slots."""
        tasks_before, slots_before = self._held.get(job.id, (0, 0))
        more, more_slots = tasks - tasks_before, slots - slots_before
        if not more and not more_slots:
            return False
        owner = self.of(job)
        if count := self.busy.pop(owner, 0) + more:
            self.busy[owner] = count
        if more:
            for holder in owner.holders.values():
                holder.running += more
        for node in owner.leaf.lineage:
            node.running += more
            if more_slots:
                node.slots = add_cpus(node.slots, more_slots)
        if tasks:
            self.running[job.id], self._held[job.id] = (job, tasks), (tasks, slots)
        else:
            del self.running[job.id], self._held[job.id]
        return True

    def add_ready(self, job: Job) -> None:
        for holder in self.of(job).sharers:
            for policy, ready in holder.ready.items():
                ready.add(self._key(job, policy))
        if job.spec.job_share:
            self.with_job_share[job.id] = job

    def remove_ready(self, job: Job) -> None:
        for holder in self.of(job).sharers:
            for policy, ready in holder.ready.items():
                ready.remove(self._key(job, policy))
        self.with_job_share.pop(job.id, None)

    def position(self, job: Job, holder: Holder, policy: str) -> int:
        """Returns the job's position among the holder's ready jobs, counting from 1."""
        return int(holder.ready[policy].bisect_left(self._key(job, policy))) + 1

    def _key(self, job: Job, policy: str) -> tuple[float, ...]:
        """Sorts by the job's own tickets from earlier policies of the hierarchy, then arrival."""
        hierarchy = self._settings.tickets.hierarchy
        own = {OVERRIDE: job.spec.override_tickets, FUNCTIONAL: job.spec.job_share, SHARE_TREE: 0}
        earlier = hierarchy[: max(hierarchy.find(policy), 0)]
        return *(-own[each] for each in earlier), job.arrival_rank, job.id
