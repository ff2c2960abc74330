"""Checks access lists: who is an operator, who may submit, and to which projects."""

from collections.abc import Collection

from rota.model.errors import Refused, did_you_mean
from rota.model.settings.default_queue_access import default_users
from rota.model.settings.ordering import Members
from rota.model.settings.queues import QueueSettings
from rota.model.settings.site import Settings
from rota.model.users import Caller


def is_among(caller: Caller, members: Members, settings: Settings) -> bool:
    for member in members:  # noqa: SIM110 (every submit comes by here, and `any` is slower)
        if is_member(caller, member, settings):
            return True
    return False


def is_member(caller: Caller, member: str, settings: Settings) -> bool:
    if member.startswith("@"):
        return is_among(caller, settings.groups.get(member[1:], ()), settings)
    if member.startswith("%"):
        return member[1:] in caller.unix_groups
    return member in ("*", caller.user)


def check_member(member: str, settings: Settings) -> None:
    if member.startswith("@") and member[1:] not in settings.groups:
        group = member[1:]
        raise Refused(f'there is no group "{group}"{did_you_mean(group, settings.groups)}')


def is_operator(caller: Caller, settings: Settings) -> bool:
    return caller.started_cluster or is_among(caller, settings.access.operators, settings)


def require_operator(caller: Caller, settings: Settings, action: str) -> None:
    if not is_operator(caller, settings):
        raise Refused(f"only an operator may {action}, and {caller.user} is not one")


def require_owner(caller: Caller, job: int, owner: str, settings: Settings) -> None:
    if caller.user != owner and not is_operator(caller, settings):
        raise Refused(f"job {job} is {owner}'s, and {caller.user} is not an operator")


def department_of(caller: Caller, settings: Settings) -> str | None:
    for name, department in settings.departments.items():
        if is_among(caller, department.users, settings):
            return name
    return None


def check_submitter(caller: Caller, settings: Settings) -> None:
    if caller.is_shared_root and not settings.access.root_jobs:
        raise Refused(
            "root may not run jobs on a shared cluster; submit as another user, "
            "or set access.root_jobs in rota.yaml"
        )
    if not admits(caller, settings.access.users, settings.access.excluded_users, settings):
        raise Refused(f"{caller.user} may not submit jobs to this cluster")


def check_project(caller: Caller, name: str, in_tree: Collection[str], settings: Settings) -> None:
    if name not in settings.projects and name not in in_tree:
        known = {*settings.projects, *in_tree}
        if settings.access.requires_known_project(known):
            raise Refused(f'there is no project "{name}"{did_you_mean(name, known)}')
    project = settings.projects.get(name)
    if project is not None and not admits(caller, project.users, project.excluded_users, settings):
        raise Refused(f'{caller.user} may not submit to the project "{name}"')


def users_of(queue: QueueSettings, settings: Settings) -> Members:
    """By default a queue is open to all, but only to operators if it preempts other queues."""
    if queue.users is not None:
        return queue.users
    return default_users(bool(queue.subordinates), settings.access.operators)


def admits(caller: Caller, users: Members, excluded: Members, settings: Settings) -> bool:
    return is_among(caller, users, settings) and not is_among(caller, excluded, settings)
