"""Every command's help. It is laid out here, since argparse's own layout changes with Python."""

import argparse
import importlib
import subprocess
import tempfile
from pathlib import Path

from rota.cli.arguments import Parser
from rota.cli.main import COMMANDS
from rota.dialects.gridengine.commands import COMMANDS as GRID_ENGINE_COMMANDS
from rota.dialects.gridengine.link import link
from rota.protocol.options.table import OPTIONS, flag
from tests.docs.references.markdown import document, fenced, literal, table

INTRODUCTION = """\
This is what `rota COMMAND --help` and `--help-all` say. A value in brackets is the default.
[Jobs](../jobs.md) explains ids, durations, sizes and states.

Results go to stdout and all else to stderr. The exit status is 0 for success, 1 for a failure or
refusal, and 2 for a wrong use of the command. A closed pipe is quiet. Colour and progress bars
appear only on a terminal."""
_JOB_OPTIONS = {flag(name): option.help for name, option in OPTIONS.items()}


class _Described(Exception):
    pass


class _Listener(Parser):
    """It stops a command once that has said what it takes."""

    def read(self, *examples, usage="[OPTION...]"):
        self.usage, self.examples = f"{self.prog} {usage}", examples
        self.offered = [
            action
            for action in self._actions
            if action.help != argparse.SUPPRESS and action.dest not in ("help", "help_all")
        ]
        raise _Described


def described(name):
    module, summary = COMMANDS[name]
    parser = _Listener(name, summary, ["--help-all"])
    try:
        getattr(importlib.import_module(f"rota.cli.commands.{module}"), name)(parser)
    except _Described:
        return parser
    raise AssertionError(f"rota {name} ran without reading its words")


def page():
    rows = [(f"[`{name}`](#rota-{name})", summary) for name, (_, summary) in COMMANDS.items()]
    return document(
        "Commands",
        INTRODUCTION,
        table(("Command", "Does"), rows),
        *(part for name in COMMANDS for part in _command(name)),
        "## Grid Engine's commands",
        "This is what `-help` says. See also [what differs](../gridengine.md).",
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
        yield table(("Takes", "Meaning"), own)
    if len(shared) == len(_JOB_OPTIONS):
        yield "A job's options are as for [`rota submit`](#rota-submit)."
    elif shared:
        flags = ", ".join(f"`{each.option_strings[0]}`" for each in shared)
        yield f"As for [`rota submit`](#rota-submit): {flags}."
    yield fenced("sh", "\n".join(parser.examples))


def _is_job_option(action):
    return any(_JOB_OPTIONS.get(word, "") == action.help for word in action.option_strings)


def _words(action):
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    return " ".join(filter(None, [", ".join(action.option_strings), action.nargs != 0 and value]))


def _grid_engine_help():
    with tempfile.TemporaryDirectory() as folder:
        link(Path(folder))
        return "\n".join(
            subprocess.check_output([Path(folder, name), "-help"], text=True)
            for name in GRID_ENGINE_COMMANDS
        )
