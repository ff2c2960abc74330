"""Implements `rota completion`. The script asks rota each time, so it never goes out of date."""

import argparse
from contextlib import suppress

from rota.cli.arguments import Parser
from rota.cli.main import COMMANDS, run_command
from rota.client.cluster import Cluster
from rota.model.errors import RotaError

_SCRIPTS = {
    "bash": """_rota() {
    local word=${COMP_WORDS[COMP_CWORD]} each
    COMPREPLY=()
    while read -r each; do
        [[ $each == "$word"* ]] && COMPREPLY+=("$each")
    done < <(rota completion --after "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _rota rota""",
    "zsh": """_rota() {
    local -a found
    found=(${(f)"$(rota completion --after "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    compadd -a found || _files
}
compdef _rota rota""",
}


class _ArgumentsDeclared(Exception):
    pass


class _DeclaringParser(Parser):
    """Stops a command as soon as it has declared its arguments."""

    def read(self, *examples: str, usage: str = "") -> argparse.Namespace:
        raise _ArgumentsDeclared


def completion(parser: Parser) -> None:
    parser.add_argument("shell", nargs="?", choices=_SCRIPTS, help="the shell that you use")
    parser.add_argument("--after", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.read("rota completion bash >> ~/.bashrc", usage="bash|zsh")
    if arguments.after:
        print(*_choices(arguments.after), sep="\n")
    elif arguments.shell:
        print(_SCRIPTS[arguments.shell])
    else:
        parser.error("say which shell: bash or zsh")


def _choices(words: list[str]) -> list[str]:
    """Returns the completions of the last word. If there are none, the shell offers files."""
    if len(words) == 1 or words[0] == "help":
        return list(COMMANDS)
    actions = _actions_of(words[0])
    for action in actions:
        if words[-2] in action.option_strings and action.nargs != 0:
            return list(map(str, action.choices or ()))
    if words[-1].startswith("-"):
        return [name for action in actions for name in action.option_strings if name[1] == "-"]
    positionals = [action for action in actions if not action.option_strings]
    if any(action.metavar == "JOB" for action in positionals):
        with suppress(RotaError):
            gateway = Cluster().gateway.with_timeouts(retry_for=0.0, timeout=2.0)
            return [job["id"] for job in gateway.query("latest")]
    return [str(choice) for action in positionals for choice in action.choices or ()]


def _actions_of(command: str) -> list[argparse.Action]:
    if command not in COMMANDS:
        return []
    parser = _DeclaringParser(command, "", ["--help"])
    with suppress(_ArgumentsDeclared):
        run_command(command, parser)
    return parser._actions
