"""All that access lists and quotas make of an owner. Owners with equal clearance are alike."""

from typing import NamedTuple

from rota.model.settings.ordering import Members
from rota.model.settings.queues import Patterns
from rota.model.settings.site import Settings
from rota.model.users import Caller
from rota.policies.limits import quotas
from rota.policies.limits.access_lists import is_among


class Clearance(NamedTuple):
    outside: frozenset[Members]  # the lists of users that do not have the owner
    foreign_projects: frozenset[Patterns]  # the lists of projects that do not take theirs
    quotas: tuple[quotas.Match, ...]

    def passes(self, users: Members | None, excluded: Members) -> bool:
        return users not in self.outside and excluded in self.outside


def clearance_of(caller: Caller, project: str | None, settings: Settings) -> Clearance:
    places = settings.queue_variants
    lists = {members or () for each in places for members in (each.users, each.excluded_users)}
    lists.add(settings.access.operators)
    for environment in settings.parallel_environments.values():
        lists |= {environment.users, environment.excluded_users}
    projects = {each.projects or () for each in places}
    return Clearance(
        frozenset(each for each in lists | {()} if not is_among(caller, each, settings)),
        frozenset(each for each in projects if not quotas.takes(each, project)),
        tuple(quotas.owners_matches(caller, project, settings)),
    )
