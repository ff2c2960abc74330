"""Prints the usage text, the errors and the warnings of Grid Engine's commands."""

import sys
from collections.abc import Iterable

from rota.dialects.gridengine.errors import CommandError
from rota.model.terminal_text import printable


def usage(command: str) -> str:
    from rota import __version__
    from rota.dialects.gridengine.output.help_text import SYNOPSES

    return f"SGE 8.1.9 (rota {__version__})\nusage: {command} [options]\n{SYNOPSES[command]}"


def invalid_option(command: str, word: str) -> CommandError:
    return CommandError(f'{usage(command)}\nerror: ERROR! invalid option argument "{word}"')


def print_help(command: str) -> int:
    print(usage(command), flush=True)
    return 0


def print_error(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def print_warnings(command: str, warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_error(f"{command}: warning: {warning}")
