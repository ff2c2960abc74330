"""Works out which access lists and quota rules apply to a job's owner and project.

Owners with an equal result are treated alike by placement, so their jobs can share a category.
"""

from typing import NamedTuple

from rota.model.settings.ordering import Members
from rota.model.settings.queues import Patterns
from rota.model.settings.site import Settings
from rota.model.users import Caller
from rota.policies.limits import quotas
from rota.policies.limits.access_lists import is_among
from rota.policies.projects.project_tree import ProjectNode, ProjectTree


class OwnerAccess(NamedTuple):
    not_member_of: frozenset[Members]  # the user lists that do not contain the owner
    rejecting_filters: frozenset[Patterns]  # the project filters that reject the job's project
    quotas: tuple[quotas.RuleMatch, ...]
    project: ProjectNode | None  # None if no project has a guarantee, a limit or a budget

    def passes(self, users: Members | None, excluded: Members) -> bool:
        return users not in self.not_member_of and excluded in self.not_member_of


def access_of(
    caller: Caller, project: str | None, settings: Settings, tree: ProjectTree
) -> OwnerAccess:
    queues = settings.queue_variants
    lists = {members or () for each in queues for members in (each.users, each.excluded_users)}
    lists.add(settings.access.operators)
    for environment in settings.parallel_environments.values():
        lists |= {environment.users, environment.excluded_users}
    projects = {each.projects or () for each in queues}
    return OwnerAccess(
        frozenset(each for each in lists | {()} if not is_among(caller, each, settings)),
        frozenset(each for each in projects if not quotas.filter_matches(each, project)),
        tuple(quotas.matching_rules(caller, project, settings)),
        tree.node_of((caller.user, project or "")) if tree.nodes else None,
    )
