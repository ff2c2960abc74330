"""`qconf` shows the settings in force. It cannot change them; that is done in `rota.yaml`."""

import re
from collections.abc import Callable, Iterable

from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.qconf_output import config_objects, resources, users_and_projects
from rota.dialects.gridengine.qconf_output.layout import print_lines
from rota.dialects.gridengine.qconf_output.queues import queues
from rota.dialects.gridengine.qconf_output.scheduler_config import cluster, scheduler
from rota.dialects.gridengine.qconf_output.settings_lookup import Site
from rota.dialects.gridengine.usage_and_warnings import print_error

# These options list names. The noun is the one in Grid Engine's message "no ... defined".
_LISTS: dict[str, tuple[str, Callable[[Site], Iterable[str]]]] = {
    "-scall": ("calendar", lambda site: site.settings["calendars"]),
    "-sckptl": ("ckpt interface definition", lambda site: site.settings["checkpoints"]),
    "-sconfl": ("config", lambda _: ()),
    "-sel": ("execution host", lambda site: site.hosts),
    "-sh": ("administrative host", lambda site: site.hosts),
    "-shgrpl": ("host group list", lambda site: map("@{}".format, site.settings["host_groups"])),
    "-sm": ("manager", users_and_projects.managers),
    "-so": ("operator", users_and_projects.operators),
    "-spl": ("parallel environment", lambda site: site.settings["parallel_environments"]),
    "-sprjl": ("project list", users_and_projects.project_names),
    "-sql": ("cqueue list", lambda site: site.settings["queues"]),
    "-srqsl": ("resource quota set list", config_objects.quotas_by_name),
    "-ss": ("submit host", lambda site: site.hosts),
    "-sul": ("userset list", users_and_projects.list_names),
    "-suserl": ("user list", lambda site: site.settings["users"]),
}
# These options show an object that exists only once, and the next ones show objects by name.
_SINGLE: dict[str, tuple[str, Callable[[Site], list[str]]]] = {
    "-sc": ("the resources", resources.complexes),
    "-ssconf": ("the scheduler's settings", scheduler),
    "-sstree": ("the share tree", users_and_projects.share_tree),
}
_NAMED: dict[str, tuple[str, Callable[[Site, str], list[str]]]] = {
    "-scal": ("a calendar", config_objects.calendar),
    "-sckpt": ("a checkpoint environment", config_objects.checkpoint),
    "-sconf": ("the cluster's settings", cluster),
    "-se": ("a host, or global", resources.host),
    "-shgrp": ("a host group", config_objects.host_group),
    "-shgrp_resolved": ("the hosts of a group", config_objects.resolved_host_group),
    "-sp": ("a parallel environment", config_objects.environment),
    "-sprj": ("a project", users_and_projects.project),
    "-sq": ("a queue, or QUEUE@HOST", queues),
    "-srqs": ("a quota, or all", config_objects.quota),
    "-su": ("an access list or a department", users_and_projects.access_list),
    "-suser": ("a user", users_and_projects.user),
}
_NAME_IS_OPTIONAL = ("-sconf", "-sq", "-srqs")
_CHANGING = (
    r"-([aAdDmM](attr|c|cal|ckpt|conf|e|h|hgrp|m|o|p|prj|q|rqs|s|sconf|stnode|stree|u|ul|user)"
    r"|[rR]attr|purge)"
)
_ALTERNATIVES = {
    "-clearusage": "run `rota shares --reset /`",
    "-cq": "run `rota cancel`",
    "-tsm": "run `rota why` or `rota cycles`",
    **dict.fromkeys(("-ke", "-kej"), "run `rota drain`"),
    **dict.fromkeys(("-km", "-ks"), "run `rota stop`"),
    **dict.fromkeys(("-secl", "-sss"), "run `rota status`"),
    **dict.fromkeys(("-sep", "-sds"), "run `rota hosts` or `rota config show`"),
    **dict.fromkeys(("-sobjl", "-shgrp_tree"), "run `rota config show`"),
    **dict.fromkeys(("-sst", "-sstnode", "-rsstnode"), "run `rota shares`"),
}


def main(words: list[str]) -> int:
    if not words:
        raise CommandError("\n".join(_help()))
    site, status = Site(), 0
    for option, names in _parse(words):
        if option in _NAMED:
            status |= _show_each(site, option, names or _all_names(site, option))
        elif option in _SINGLE:
            print_lines(_SINGLE[option][1](site))
        elif option == "-help":
            print_lines(_help())
        elif found := sorted(_LISTS[option][1](site)):
            print_lines(found)
        else:
            print_error(f"no {_LISTS[option][0]} defined")
            status = 1
    return status


def _parse(words: list[str]) -> list[tuple[str, list[str]]]:
    """Returns each option with the names that follow it."""
    steps, rest = [], words[::-1]
    while rest:
        option, names = rest.pop(), []
        if option in _NAMED:
            if rest and not rest[-1].startswith("-"):
                names = rest.pop().replace(",", " ").split()
            if not names and option not in _NAME_IS_OPTIONAL:
                raise CommandError(f'error: no option argument provided to "{option}"')
        elif re.fullmatch(_CHANGING, option):
            advice = "edit rota.yaml and run `rota config apply`"
            raise CommandError(f"qconf {option} changes nothing here: {advice}")
        elif option in _ALTERNATIVES:
            raise CommandError(f"rota has no qconf {option}; {_ALTERNATIVES[option]}")
        elif option not in (*_LISTS, *_SINGLE, "-help"):
            raise CommandError(f'error: invalid option argument "{option}"\nUsage: qconf -help')
        steps.append((option, names))
    return steps


def _all_names(site: Site, option: str) -> list[str]:
    if option == "-srqs":
        return list(config_objects.quotas_by_name(site)) or [""]
    return ["global" if option == "-sconf" else "*"]


def _show_each(site: Site, option: str, names: list[str]) -> int:
    status = 0
    for position, name in enumerate(names):
        try:
            lines = _NAMED[option][1](site, name)
        except CommandError as error:
            print_error(str(error))
            status |= error.status
        else:
            print_lines(["", *lines] if position and option != "-srqs" else lines)
    return status


def _help() -> list[str]:
    options = {key: f"list each {noun.removesuffix(' list')}" for key, (noun, _) in _LISTS.items()}
    options |= {option: f"show {what}" for option, (what, _) in _SINGLE.items()}
    for option, (what, _) in _NAMED.items():
        options[f"{option} {'[name]' if option in _NAME_IS_OPTIONAL else 'name'}"] = f"show {what}"
    options["-help"] = "print this help"
    return [
        "SGE 8.1.9 (rota)",
        "usage: qconf [options]",
        *(f"   {f'[{option}]':<41}{options[option]}" for option in sorted(options)),
        "",
        "To change a setting, edit rota.yaml and run `rota config apply`.",
    ]
