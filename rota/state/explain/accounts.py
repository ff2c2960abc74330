"""Lists which users charge which projects."""

from rota.model.units import Moment
from rota.model.users import Caller
from rota.model.views.accounting import AccountView
from rota.policies.limits.access_lists import admits
from rota.state.tables import Tables


def accounts(caller: Caller, tables: Tables, now: Moment) -> list[AccountView]:
    """Only the caller's Unix groups are known, so others' unused projects may be missing."""
    settings, tree = tables.settings, tables.jobs.backlog.owners.tree
    paths = {account: tree.leaf(account).path for account in tree.accounts_under("/") or ()}
    defaults = {name: user.default_project or "" for name, user in settings.users.items()}
    found = {*paths, *defaults.items(), (caller.user, defaults.get(caller.user, ""))}

    users = {user: Caller(user) for user, _ in found} | {caller.user: caller}
    for name in {*settings.projects, *tree.projects}:
        project = settings.projects.get(name)
        for user in users.values():
            if project is None or admits(user, project.users, project.excluded_users, settings):
                found.add((user.user, name))
            else:
                found.discard((user.user, name))

    own_paths = {user: path for (user, name), path in paths.items() if name not in tree.projects}

    def path_of(user: str, name: str) -> str | None:
        """`tree.leaf` would add a leaf for an account that has never been used."""
        if (node := tree.projects.get(name)) is None:
            return own_paths.get(user)
        return paths.get((user, name)) if node.children or node.default else node.path

    return [
        AccountView(user, name or None, defaults.get(user, "") == name, path_of(user, name))
        for user, name in sorted(found)
    ]
