"""Parses the command lines of the q* commands. The options of `qsub` are in `options.parser`."""

import sys
from collections.abc import Collection, Mapping

from rota.dialects.caller import user_on_cluster
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.job_lists import with_tasks
from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.usage_and_warnings import invalid_option, print_help, usage
from rota.protocol.cluster_folder import this_host

NO_VALUE, ONE_VALUE, OPTIONAL_VALUE = range(3)  # what follows an option
_TASKS_FOLLOW_JOBS = ("qdel", "qhold", "qrls")


def read_options(
    command: str, words: list[str], known: Mapping[str, int], once: Collection[str] = ()
) -> tuple[dict[str, str], list[str]]:
    """Returns the options, by their names without the dash, and the other words.

    The values of a repeated option are joined with commas. Those in `once` cannot be repeated.
    `-help` prints the usage and exits.
    """
    options: dict[str, str] = {}
    others, rest = [], words[::-1]
    while rest:
        if not (word := rest.pop()).startswith("-"):
            others.append(word)
            continue
        name = word[1:]
        if name != "help" and name not in known:
            raise invalid_option(command, word)
        if name in once and name in options:
            raise CommandError(f'error: "{word}" option has already been set, and takes one value')
        takes = known.get(name, NO_VALUE)
        if takes == ONE_VALUE and not rest:
            raise CommandError(f"{usage(command)}\nerror: ERROR! {word} option must have argument")
        if name == "t" and command in _TASKS_FOLLOW_JOBS:
            tasks = _read_tasks(command, rest[-1])
            if others:
                others[-1] = with_tasks(others[-1], tasks)
                rest.pop()
                continue
        value = ""
        if takes == ONE_VALUE or (takes == OPTIONAL_VALUE and rest and rest[-1][:1] != "-"):
            value = rest.pop()
        options[name] = ",".join(filter(None, [options.get(name), value]))
    if "help" in options:
        sys.exit(print_help(command))
    return options, others


def _read_tasks(command: str, text: str) -> list[int]:
    try:
        return values.parse_task_range(text)
    except CommandError as error:
        if command == "qdel":
            raise CommandError(f"error: {error}") from None
        raise error.reported_by(command) from None


def read_list_options(
    words: list[str], lists: Collection[str], switches: Collection[str], help: str
) -> dict[str, list[str]]:
    """Parses the options of `qquota`, `qrstat` and `qrdel`, which each take a list or nothing.

    Returns the values by option. Words that follow no option are under "", if `lists` has that.
    """
    given: dict[str, list[str]] = {}
    rest = iter(words)
    for word in rest:
        option = word if word.startswith("-") else ""
        if option in (*switches, "-help"):
            given[option] = []
        elif option not in lists:
            raise CommandError(f'error: invalid option argument "{word}"')
        elif items := (next(rest, "") if option else word).replace(",", " ").split():
            given.setdefault(option, []).extend(items)
        else:
            raise CommandError(f'error: no option argument provided to "{option}"')
    if "-help" in given:
        print(help, flush=True)
        sys.exit(0)
    return given


def user_at_host() -> str:
    return f"{user_on_cluster()}@{this_host()}"
