"""Whom each job belongs to, how much each has running, and each one's line of ready jobs."""

from collections.abc import Mapping

from sortedcontainers import SortedList

from rota.model.jobs.job import Job
from rota.model.settings.ordering import Entitled
from rota.model.settings.site import Settings
from rota.policies.order.share_tree import Node, ShareTree

OVERRIDE, FUNCTIONAL, SHARE_TREE = "OFS"
KINDS = ("user", "project", "department")


class Holder:
    """A user, project or department, or a leaf of the share tree."""

    __slots__ = ("functional_shares", "lines", "override_tickets", "running")

    def __init__(self, entitled: Entitled | None, policies: str = "") -> None:
        self.functional_shares = entitled.functional_shares if entitled else 0.0
        self.override_tickets = entitled.override_tickets if entitled else 0.0
        self.running = 0  # tasks
        policies += FUNCTIONAL * bool(self.functional_shares) + OVERRIDE * bool(
            self.override_tickets
        )
        self.lines = {policy: SortedList() for policy in policies}  # only where tickets need them


class Owner:
    """A user in one project and department."""

    __slots__ = ("holders", "leaf", "leaf_holder", "lined", "user")

    def __init__(self, holders: dict[str, Holder], leaf: Node, leaf_holder: Holder) -> None:
        self.holders = holders  # by kind
        self.user = holders["user"]
        self.leaf = leaf
        self.leaf_holder = leaf_holder
        self.lined = [holder for holder in (*holders.values(), leaf_holder) if holder.lines]


class Owners:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.tree = ShareTree(settings.shares)
        self._owners: dict[tuple[str, str | None, str | None], Owner] = {}
        self._holders: dict[object, Holder] = {}
        self.running: dict[int, tuple[Job, int]] = {}  # by id, with how many tasks are on hosts
        self.busy: dict[Owner, int] = {}  # those with tasks on hosts, and how many
        self._slots: dict[int, int] = {}
        self.sharing: dict[int, Job] = {}  # the ready jobs that have a job share

    def of(self, job: Job) -> Owner:
        key = job.spec.user, job.spec.project, job.spec.department
        owner = self._owners.get(key)
        if owner is None:
            settings = self._settings
            tables: list[Mapping[str, Entitled]] = [
                settings.users,
                settings.projects,
                settings.departments,
            ]
            holders = {
                kind: self._holders.setdefault((kind, name), Holder(table.get(name)))
                for kind, name, table in zip(KINDS, key, tables, strict=True)
                if name is not None
            }
            leaf = self.tree.leaf(job.spec.account)
            lined = SHARE_TREE * (settings.shares.rule == "gridengine")
            leaf_holder = self._holders.setdefault(leaf, Holder(None, lined))
            owner = self._owners[key] = Owner(holders, leaf, leaf_holder)
        return owner

    def tasks_of(self, job: Job) -> int:
        return self.running[job.id][1] if job.id in self.running else 0

    def user_running(self, user: str) -> int:
        holder = self._holders.get(("user", user))
        return holder.running if holder else 0

    def set_running(self, job: Job, tasks: int, slots: int) -> bool:
        """Tasks sent ahead count as running, but hold no slots. Says whether anything changed."""
        more, more_slots = tasks - self.tasks_of(job), slots - self._slots.get(job.id, 0)
        if not more and not more_slots:
            return False
        owner = self.of(job)
        if count := self.busy.pop(owner, 0) + more:
            self.busy[owner] = count
        for holder in owner.holders.values():
            holder.running += more
        for node in owner.leaf.line:
            node.running += more
            node.slots += more_slots
        if tasks:
            self.running[job.id], self._slots[job.id] = (job, tasks), slots
        else:
            del self.running[job.id], self._slots[job.id]
        return True

    def line_up(self, job: Job) -> None:
        for holder in self.of(job).lined:
            for policy, line in holder.lines.items():
                line.add(self._key(job, policy))
        if job.spec.job_share:
            self.sharing[job.id] = job

    def step_out(self, job: Job) -> None:
        for holder in self.of(job).lined:
            for policy, line in holder.lines.items():
                line.remove(self._key(job, policy))
        self.sharing.pop(job.id, None)

    def number(self, job: Job, holder: Holder, policy: str) -> int:
        """A ready job is its holder's first, second and so on."""
        return int(holder.lines[policy].bisect_left(self._key(job, policy))) + 1

    def _key(self, job: Job, policy: str) -> tuple[float, ...]:
        """A job's own tickets from policies earlier in the hierarchy come before its arrival."""
        hierarchy = self._settings.tickets.hierarchy
        own = {OVERRIDE: job.spec.override_tickets, FUNCTIONAL: job.spec.job_share, SHARE_TREE: 0}
        earlier = hierarchy[: max(hierarchy.find(policy), 0)]
        return *(-own[each] for each in earlier), job.place, job.id
