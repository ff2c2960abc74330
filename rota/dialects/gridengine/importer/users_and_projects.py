"""Imports access lists, departments, operators, users, projects and the share tree."""

from rota.dialects.gridengine.config_name_mapping import SPECIAL_LISTS
from rota.dialects.gridengine.importer.qconf_parser import Dump
from rota.dialects.gridengine.importer.settings_builder import Draft, member_of, members_of
from rota.dialects.importing.settings_draft import Tree
from rota.model.settings.ordering import DEFAULT_LEAF

_MAX_DEPTH = 25


def import_users(draft: Draft) -> None:
    cell, access = draft.cell, draft.section("access")
    for name, dump in cell.all("access list").items():
        types, members = dump.take("type", "ACL").text.upper(), members_of(dump)
        if name in SPECIAL_LISTS:
            access[SPECIAL_LISTS[name]] = members
        elif "ACL" in types:
            draft.group(name)
        if "DEPT" in types:
            entitled = _entitlement(draft, dump)
            if name != "defaultdepartment" or any(entitled.values()):
                users = ["*"] if name == "defaultdepartment" else members
                draft.section("departments")[name] = {"users": users, **entitled}
    departments = draft.section("departments")
    if "defaultdepartment" in departments:  # It goes last, as the first department to match wins.
        departments["defaultdepartment"] = departments.pop("defaultdepartment")

    names = [*cell.listed.get("manager", ()), *cell.listed.get("operator", ())]
    access["operators"] = list(map(member_of, dict.fromkeys(names)))

    for name in cell.listed.get("project", ()):
        draft.section("projects", name)
    for name, dump in cell.all("project").items():
        draft.section("projects")[name] = {
            **_entitlement(draft, dump),
            "users": draft.users(dump.take("acl")),
            "excluded_users": draft.excluded_users(dump.take("xacl")),
        }
        draft.omit_rest(dump, {})
    access["strict_projects"] = bool(draft.tree.get("projects")) or "project" in cell.listed

    for name, dump in cell.all("user").items():
        user, project = _entitlement(draft, dump), dump.take("default_project")
        if not project.is_none:
            user["default_project"] = project.text
        # Grid Engine adds a temporary entry, with a delete_time, for every user who submits.
        if dump.take("delete_time", "0").text == "0" or any(user.values()):
            draft.section("users")[name] = user
        draft.omit_rest(dump, {})


def import_share_tree(draft: Draft) -> None:
    nodes = dict(draft.cell.all("share node"))
    if nodes:
        root = nodes.pop("0" if "0" in nodes else next(iter(nodes)))
        draft.section("shares")["tree"] = _children(draft, root, nodes, 0)
    draft.omissions += [f"{dump} (no node lists it as a child)" for dump in nodes.values()]


def _children(draft: Draft, parent: Dump, unplaced: dict[str, Dump], depth: int) -> Tree:
    children, entry = Tree(), parent.take("childnodes", None)
    if depth > _MAX_DEPTH:
        raise entry.error(f"the tree is more than {_MAX_DEPTH} levels deep")
    for number in entry.words():
        if number not in unplaced:
            raise entry.error(f"node {number} is missing, or has another parent")
        dump = unplaced.pop(number)
        name, below = dump.take("name", None).text, _children(draft, dump, unplaced, depth + 1)
        is_project = dump.take("type", "0").text == "1" or name in draft.tree.get("projects", ())
        children[name] = {
            "shares": dump.take("shares", None).number(),
            "user": not (is_project or below or name == DEFAULT_LEAF),
            "children": below,
        }
    return children


def _entitlement(draft: Draft, dump: Dump) -> Tree:
    shares = dump.take("fshare", "0")
    entitled = {"override_tickets": dump.take("oticket", "0").number()}
    if draft.section("tickets").get("functional"):
        return {"functional_shares": shares.number(), **entitled}
    if shares.number():
        draft.omit(dump, shares, "there are no functional tickets")
    return entitled
