"""The mistakes in a `rota.yaml` that show only when its parts are put together."""

from collections.abc import Iterator

from rota.config.queue_cross_checks import Mistake, QueueCheck, circle_in, unknown
from rota.config.yaml_document import Path
from rota.model.settings.ordering import (
    CLASSIC_ORDERS,
    DEFAULT_LEAF,
    PREDICTIVE_ORDER,
    Members,
    OrderSettings,
    ShareNode,
    UrgencySettings,
)
from rota.model.settings.site import Settings
from rota.model.wildcards import patterns_in
from rota.policies.order.sort_keys import FAIR_SHARE


def mistakes(settings: Settings) -> Iterator[Mistake]:
    projects: set[str] = set()
    yield from _in_tree(("shares", "tree"), settings.shares.tree, projects)
    yield from _in_groups(settings)
    yield from QueueCheck(settings).mistakes()
    yield from _unheeded(settings)

    projects |= settings.projects.keys()
    for name, user in settings.users.items():
        if name.startswith(("@", "%", "*")):
            yield ("users", name), "expected one user's name; for several, use departments"
        project = user.default_project
        is_strict = settings.access.takes_only_known(projects)
        if is_strict and project is not None and project not in projects:
            yield ("users", name, "default_project"), unknown("project", project, projects)

    tables = {
        "users": settings.users,
        "projects": settings.projects,
        "departments": settings.departments,
    }
    for key, table in tables.items():
        for name, holder in table.items():  # type: ignore[attr-defined]
            if holder.functional_shares and not settings.tickets.functional:
                problem = "they have no effect until tickets.functional is more than 0"
                yield (key, name, "functional_shares"), problem


def _unheeded(settings: Settings) -> Iterator[Mistake]:
    """Settings that the chosen order would ignore."""
    order, is_classic = settings.order, settings.order.policy in CLASSIC_ORDERS
    no_use = f"the order {order.policy} has no use for it"
    if order.sort_by and (not is_classic or order.policy == "strict_fifo"):
        yield ("order", "sort_by"), "it needs the policy by_queue, round_robin or one_list"
    if FAIR_SHARE in order.sort_by and not settings.tickets.share_tree:
        yield ("order", "sort_by"), "fair_share needs tickets.share_tree to be more than 0"
    is_predictive = order.policy == PREDICTIVE_ORDER
    if order.patience != OrderSettings().patience and not is_predictive:
        yield ("order", "patience"), no_use
    if settings.backfill.keep and (
        is_predictive or order.max_starve or order.policy == "strict_fifo"
    ):
        yield (
            ("backfill", "keep"),
            "it cannot go with max_starve, strict_fifo or the predictive order",
        )
    is_plain = is_classic or is_predictive
    if is_plain and order.weights is not None:
        yield ("order", "weights"), no_use
    if is_plain and settings.urgency != UrgencySettings():
        yield ("urgency",), no_use
    for name, resource in settings.resources.items():
        if is_plain and resource.urgency:
            yield ("resources", name, "urgency"), no_use
    for name, queue in settings.queues.items():
        if queue.priority and order.policy in ("strict_fifo", "one_list"):
            yield ("queues", name, "priority"), no_use


def _in_tree(path: Path, nodes: dict[str, ShareNode], projects: set[str]) -> Iterator[Mistake]:
    for name, node in nodes.items():
        if node.user or name == DEFAULT_LEAF:
            if node.children:
                yield (*path, name), "a user cannot have children"
        elif name in projects:
            yield (*path, name), f'the project "{name}" is in the tree already'
        else:
            projects.add(name)
        yield from _in_tree((*path, name, "children"), node.children, projects)


def _in_groups(settings: Settings) -> Iterator[Mistake]:
    for path, members in _member_lists(settings):
        for group in _groups_in(members):
            if group not in settings.groups:
                yield path, unknown("group", group, settings.groups)
    if circle := circle_in({name: _groups_in(each) for name, each in settings.groups.items()}):
        yield ("groups", circle[0]), f"it contains itself: {', '.join(circle)}"


def _member_lists(settings: Settings) -> Iterator[tuple[Path, Members]]:
    for name, members in settings.groups.items():
        yield ("groups", name), members
    for name, department in settings.departments.items():
        yield ("departments", name, "users"), department.users
    for name, project in settings.projects.items():
        yield ("projects", name, "users"), project.users
        yield ("projects", name, "excluded_users"), project.excluded_users
    for key in ("users", "excluded_users"):
        for name, queue in settings.queues.items():
            yield ("queues", name, key), getattr(queue, key) or ()
            for hosts, override in queue.overrides.items():
                yield ("queues", name, "overrides", hosts, key), getattr(override, key) or ()
        for name, environment in settings.parallel_environments.items():
            yield ("parallel_environments", name, key), getattr(environment, key)
    for number, quota in enumerate(settings.quotas):
        for rule in (quota, *quota.rules):
            yield (
                ("quotas", number),
                tuple(name for each in rule.users for name in patterns_in(each)),
            )
    lists = ("deadline_users", "reservation_users", "trusted_users")
    for key in ("users", "excluded_users", "operators", *lists):
        yield ("access", key), getattr(settings.access, key)


def _groups_in(members: Members) -> list[str]:
    return [member[1:] for member in members if member.startswith("@")]
