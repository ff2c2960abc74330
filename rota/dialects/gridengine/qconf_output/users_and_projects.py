"""Formats access lists, users, projects and the share tree for `qconf`."""

from collections.abc import Iterator

from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.config_name_mapping import SPECIAL_LISTS
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.qconf_output import layout
from rota.dialects.gridengine.qconf_output.layout import key_lines, name_list, number
from rota.dialects.gridengine.qconf_output.settings_lookup import Site

_NO_TICKETS = {"functional_shares": 0, "override_tickets": 0}


def managers(site: Site) -> list[str]:
    """The only manager is the user who started the cluster."""
    return [site.cluster.status()["jobs_run_as"] or "root"]


def operators(site: Site) -> list[str]:
    return _entries(site, site.settings["access"]["operators"])


def list_names(site: Site) -> set[str]:
    settings = site.settings
    return {*settings["groups"], *settings["departments"], *SPECIAL_LISTS, "defaultdepartment"}


def access_list(site: Site, name: str) -> list[str]:
    settings = site.settings
    if name not in list_names(site):
        raise CommandError(f'denied: access list "{name}" does not exist')
    department, members = settings["departments"].get(name), settings["groups"].get(name)
    if name in SPECIAL_LISTS:
        members = settings["access"][SPECIAL_LISTS[name]]
    types = [word for word, each in (("ACL", members), ("DEPT", department)) if each is not None]
    if department and name != "defaultdepartment":
        members = department["users"]
    entitled = department or _NO_TICKETS
    shown = {
        "name": name,
        "type": " ".join(types) or "DEPT",
        "fshare": number(entitled["functional_shares"]),
        "oticket": number(entitled["override_tickets"]),
        "entries": name_list(_entries(site, members or []), ","),
    }
    return key_lines(shown, 8)


def _entries(site: Site, members: list[str]) -> list[str]:
    """Grid Engine's lists do not nest, and its `@` marks a Unix group."""
    entries = []
    for member in members:
        if member.startswith("@"):
            entries += _entries(site, site.settings["groups"][member[1:]])
        else:
            entries.append(f"@{member[1:]}" if member.startswith("%") else member)
    return list(dict.fromkeys(entries))


def user(site: Site, name: str) -> list[str]:
    if (found := site.settings["users"].get(name)) is None:
        raise CommandError(f"{name} is not known as a user", 0)
    project = found["default_project"] or "NONE"
    return key_lines({**_entitlement(name, found), "delete_time": 0, "default_project": project}, 1)


def project_names(site: Site) -> set[str]:
    return {*site.settings["projects"], *_projects_in(site.settings["shares"]["tree"])}


def _projects_in(nodes: Fields) -> Iterator[str]:
    for name, node in nodes.items():
        if _is_project(name, node):
            yield name
        yield from _projects_in(node["children"])


def _is_project(name: str, node: Fields) -> bool:
    return not node["user"] and name != "default"


def project(site: Site, name: str) -> list[str]:
    if name not in project_names(site):
        raise CommandError(f"{name} is not known as a project")
    undefined = {**_NO_TICKETS, "users": ["*"], "excluded_users": []}
    found = site.settings["projects"].get(name, undefined)
    users, excluded = layout.access_lists(found["users"], found["excluded_users"])
    return key_lines({**_entitlement(name, found), "acl": users, "xacl": excluded}, 1)


def _entitlement(name: str, holder: Fields) -> dict[str, str]:
    return {
        "name": name,
        "oticket": number(holder["override_tickets"]),
        "fshare": number(holder["functional_shares"]),
    }


def share_tree(site: Site) -> list[str]:
    if not (tree := site.settings["shares"]["tree"]):
        raise CommandError("no sharetree element")
    nodes: list[Fields] = []

    def add(name: str, node: Fields) -> str:
        shown = {"id": len(nodes), "name": name, "type": int(_is_project(name, node))}
        nodes.append(shown)
        shown["shares"] = number(node["shares"])
        shown["childnodes"] = name_list([add(*each) for each in node["children"].items()], ",")
        return str(shown["id"])

    add("Root", {"shares": 1, "user": True, "children": tree})
    return [f"{key}={value}" for node in nodes for key, value in node.items()]
