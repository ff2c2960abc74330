"""Finds the mistakes in `rota.yaml` that involve several keys, such as a name that is undefined."""

from collections.abc import Iterator

from rota.config import project_cross_checks
from rota.config.error_messages import Mistakes, unknown
from rota.config.queue_cross_checks import QueueCheck, find_cycle
from rota.config.yaml_document import Path
from rota.model import dialects
from rota.model.settings import ordering
from rota.model.settings.ordering import Members, ShareNode, UrgencySettings
from rota.model.settings.site import Settings
from rota.model.wildcards import patterns_in
from rota.policies.order.sort_keys import FAIR_SHARE

# Files that were saved from an earlier `rota config show` have this value under every order.
_EXPORTED_PATIENCE = 58 * 3600.0


def mistakes(settings: Settings) -> Mistakes:
    projects: set[str] = set()
    yield from _check_share_tree(("shares", "tree"), settings.shares.tree, projects)
    yield from project_cross_checks.mistakes(settings)
    yield from _check_groups(settings)
    yield from QueueCheck(settings).mistakes()
    for dialect in dialects.WITH_SETTINGS:
        yield from dialects.hook(dialect, "settings_section").cross_check(settings)
    yield from _ignored_by_order(settings)

    projects |= settings.projects.keys()
    is_strict = settings.access.requires_known_project(projects)
    for name, user in settings.users.items():
        if name.startswith(("@", "%", "*")):
            yield ("users", name), "expected one user's name; for several users, use departments"
        project = user.default_project
        if is_strict and project is not None and project not in projects:
            yield ("users", name, "default_project"), unknown("project", project, projects)

    for key in ("users", "projects", "departments"):
        for name, holder in getattr(settings, key).items():
            if holder.functional_shares and not settings.tickets.functional:
                problem = "they have no effect until tickets.functional is more than 0"
                yield (key, name, "functional_shares"), problem


def _ignored_by_order(settings: Settings) -> Mistakes:
    """Finds the settings that the chosen `order.policy` would ignore."""
    order, policy = settings.order, settings.order.policy
    is_classic = policy in ordering.CLASSIC_ORDERS
    is_predictive = policy == ordering.PREDICTIVE_ORDER
    ignored = f"the order {policy} ignores this key; remove it, or change order.policy"
    if order.sort_by and (not is_classic or policy == "strict_fifo"):
        yield ("order", "sort_by"), "it needs the policy by_queue, round_robin or one_list"
    if FAIR_SHARE in order.sort_by and not settings.tickets.share_tree:
        yield ("order", "sort_by"), "fair_share needs tickets.share_tree to be more than 0"
    if order.patience not in (None, _EXPORTED_PATIENCE) and not is_predictive:
        yield ("order", "patience"), ignored
    if settings.backfill.keep and (is_predictive or order.max_starve or policy == "strict_fifo"):
        problem = "it cannot be used with order.max_starve, or the policy strict_fifo or predictive"
        yield ("backfill", "keep"), problem
    if is_classic or is_predictive:
        if order.weights is not None:
            yield ("order", "weights"), ignored
        if settings.urgency != UrgencySettings():
            yield ("urgency",), ignored
        for name, resource in settings.resources.items():
            if resource.urgency:
                yield ("resources", name, "urgency"), ignored
    for name, queue in settings.queues.items():
        if queue.priority and policy in ("strict_fifo", "one_list"):
            yield ("queues", name, "priority"), ignored


def _check_share_tree(path: Path, nodes: dict[str, ShareNode], projects: set[str]) -> Mistakes:
    """Checks a level of the share tree, and adds the projects that it finds to `projects`."""
    for name, node in nodes.items():
        if node.user or name == ordering.DEFAULT_LEAF:
            if node.children:
                yield (*path, name), "a user is a leaf of the share tree, and cannot have children"
        elif name in projects:
            yield (*path, name), f'the project "{name}" is in the tree already'
        else:
            projects.add(name)
        yield from _check_share_tree((*path, name, "children"), node.children, projects)


def _check_groups(settings: Settings) -> Mistakes:
    for path, members in _member_lists(settings):
        for group in _groups_in(members):
            if group not in settings.groups:
                yield path, unknown("group", group, settings.groups)
    if cycle := find_cycle({name: _groups_in(each) for name, each in settings.groups.items()}):
        yield ("groups", cycle[0]), f"it contains itself: {', '.join(cycle)}"


def _member_lists(settings: Settings) -> Iterator[tuple[Path, Members]]:
    for name, members in settings.groups.items():
        yield ("groups", name), members
    for name, department in settings.departments.items():
        yield ("departments", name, "users"), department.users
    for name, webhook in settings.webhooks.items():
        yield ("webhooks", name, "users"), webhook.users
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
            patterns = (pattern for each in rule.users for pattern in patterns_in(each))
            yield ("quotas", number), tuple(patterns)
    lists = ("deadline_users", "reservation_users", "trusted_users")
    for key in ("users", "excluded_users", "operators", *lists):
        yield ("access", key), getattr(settings.access, key)


def _groups_in(members: Members) -> list[str]:
    return [member[1:] for member in members if member.startswith("@")]
