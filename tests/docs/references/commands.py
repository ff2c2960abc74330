"""Generates the reference of every command from its help.

The layout is done here, because argparse's own layout differs between versions of Python.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from rota.cli.arguments import Parser
from rota.cli.main import COMMANDS, run_command
from rota.dialects.command_links import link
from rota.dialects.gridengine.commands import COMMANDS as GRID_ENGINE_COMMANDS
from rota.protocol.options.table import OPTIONS, flag
from tests.docs.references.markdown import document, fenced, literal, table

INTRODUCTION = """\
This page has the same text as `rota COMMAND --help` and `--help-all`. [Running jobs](../jobs.md)
explains job ids, durations, sizes and states.

Commands print their results on standard output, and everything else on standard error. They exit
with 0 on success, with 1 if they fail or are refused, and with 2 if they are used wrongly. They
print no error if their output pipe is closed early. Colour and progress bars appear only on a
terminal."""
_JOB_OPTIONS = {flag(name): option.help for name, option in OPTIONS.items()}


class _Described(Exception):
    pass


class _Listener(Parser):
    """A parser that stops the command as soon as the command has declared its arguments."""

    def read(self, *examples, usage="[OPTION...]"):
        self.usage, self.examples = f"{self.prog} {usage}", examples
        self.offered = [
            action
            for action in self._actions
            if action.help != argparse.SUPPRESS and action.dest not in ("help", "help_all")
        ]
        raise _Described


def described(name):
    parser = _Listener(name, COMMANDS[name][1], ["--help-all"])
    try:
        run_command(name, parser)
    except _Described:
        return parser
    raise AssertionError(f"rota {name} ran without reading its words")


def page():
    rows = [(f"[`{name}`](#rota-{name})", summary) for name, (_, summary) in COMMANDS.items()]
    return document(
        "Commands",
        INTRODUCTION,
        table(("Command", "What it does"), rows),
        *(part for name in COMMANDS for part in _command(name)),
        "## Grid Engine's commands",
        "This is what each command prints for `-help`. "
        "[Moving from Grid Engine](../gridengine.md) lists the differences from Grid Engine.",
        fenced("text", _grid_engine_help()),
    )


def _command(name):
    parser = described(name)
    shared = [] if name == "submit" else list(filter(_is_job_option, parser.offered))
    own = [
        (f"`{_words(each)}`", literal(each.help or ""))
        for each in parser.offered
        if each not in shared
    ]

    yield f"## rota {name}"
    yield parser.description
    yield fenced("text", "\n".join(map(str.strip, parser.usage.splitlines())))
    if own:
        yield table(("Argument", "Meaning"), own)
    if len(shared) == len(_JOB_OPTIONS):
        yield "It also takes all the job options of [`rota submit`](#rota-submit)."
    elif shared:
        flags = ", ".join(f"`{each.option_strings[0]}`" for each in shared)
        yield f"It also takes these options of [`rota submit`](#rota-submit): {flags}."
    yield fenced("sh", "\n".join(parser.examples))


def _is_job_option(action):
    return any(_JOB_OPTIONS.get(word, "") == action.help for word in action.option_strings)


def _words(action):
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    return " ".join(filter(None, [", ".join(action.option_strings), action.nargs != 0 and value]))


def _grid_engine_help():
    with tempfile.TemporaryDirectory() as folder:
        link(Path(folder), "gridengine")
        return "\n".join(
            subprocess.check_output([Path(folder, name), "-help"], text=True)
            for name in GRID_ENGINE_COMMANDS
        )
