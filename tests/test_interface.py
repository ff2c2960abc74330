"""What people's scripts and files rely on, a line for each, is listed in interface.txt.

After an addition: `UPDATE_INTERFACE=1 pytest tests/test_interface.py`. That never takes a line out.
"""

import inspect
import json
import os
import re
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

import rota
from rota.api.http.pages import WebPages
from rota.api.http.ray_jobs.routes import RayJobs
from rota.cli.commands.completion import _actions_of
from rota.cli.main import COMMANDS
from rota.config import site_file
from rota.dialects.gridengine.output.help_text import SYNOPSES
from rota.protocol.http_api import PREFIX
from rota.protocol.options.table import OPTIONS
from rota.protocol.requests import REQUESTS

LISTED = Path(__file__).with_name("interface.txt")


def compare(kind, found):
    found = {f"{kind} {line}" for line in found}
    everything = set(LISTED.read_text().splitlines())
    if os.environ.get("UPDATE_INTERFACE"):
        everything |= found
        LISTED.write_text("".join(f"{line}\n" for line in sorted(everything)))
    listed = {line for line in everything if line.startswith(f"{kind} ")}
    assert sorted(listed - found) == [], "people rely on these, which have gone or changed"
    assert sorted(found - listed) == [], "run UPDATE_INTERFACE=1 pytest tests/test_interface.py"


def signature(name, function):
    yield f"{name}()"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        bare = each.replace(annotation=each.empty)
        where = f" at {place}" * (each.kind <= each.POSITIONAL_OR_KEYWORD)
        if each.name not in ("self", "cls"):
            yield f"{name}({bare}){where}"


def python_names():
    for name in rota.__all__:
        if not inspect.isclass(thing := getattr(rota, name)):
            yield from signature(name, thing)
            continue
        own = [each for each in thing.__mro__ if each.__module__.startswith("rota.")]
        yield from (
            f"{name} is a {base.__name__}"
            for base in thing.__mro__[1:-1]
            if base.__name__[0] != "_"
        )
        members = {key: None for each in own for key in inspect.get_annotations(each)}
        members |= {key: value for each in own[::-1] for key, value in vars(each).items()}
        for key, value in members.items():
            if key[0] != "_" or (key == "__init__" and inspect.isfunction(value)):
                is_method = inspect.isfunction(value)
                yield from signature(f"{name}.{key}", value) if is_method else [f"{name}.{key}"]
    yield from (f"Cluster.submit({option}=)" for option in OPTIONS)


def commands():
    for command in COMMANDS:
        yield f"rota {command}"
        for action in _actions_of(command):
            for name in action.option_strings or [action.metavar or action.dest]:
                takes_value = action.option_strings and action.nargs != 0
                yield f"rota {command} {name}{' VALUE' * bool(takes_value)}"
                yield from (f"rota {command} {name}={each}" for each in action.choices or ())
    for command, synopsis in SYNOPSES.items():
        yield command
        yield from (f"{command} {flag}" for flag in re.findall(r"(?<=[\[|])-[\w@]+", synopsis))


def keys(kind=site_file.SiteFile, path="", above=()):
    if inspect.isclass(kind) and issubclass(kind, BaseModel) and kind not in above:
        for name, field in kind.model_fields.items():
            yield (key := f"{path}.{field.alias or name}".lstrip("."))
            yield from keys(field.annotation, key, (*above, kind))
    for each in get_args(kind):
        if isinstance(each, str):
            yield f"{path}={each}"
        yield from keys(each, path, above)


def routes():
    for server in (RayJobs, WebPages):
        yield from (f"{each.method} {each.path}" for each in server.routes(object.__new__(server)))
    # Clients of every release send these, so a field may be added but never go.
    for op, kind in REQUESTS.items():
        yield f"POST {PREFIX}/{op}"
        yield from (f"POST {PREFIX}/{op} {field}" for field in kind.model_fields)


@pytest.mark.parametrize(
    ("kind", "find"),
    [("python", python_names), ("command", commands), ("config", keys), ("http", routes)],
)
def test_no_public_name_goes_or_changes(kind, find):
    compare(kind, find())


def fields(value, path=""):
    """Not within the objects whose keys are the site's own names."""
    if isinstance(value, list):
        for each in value:
            yield from fields(each, f"{path}[]")
    elif isinstance(value, dict):
        for key, each in value.items():
            yield f"{path}.{key}"
            if isinstance(each, list) or key in ("usage", "limits", "tasks", "load", "total"):
                yield from fields(each, f"{path}.{key}")


@pytest.mark.slow
def test_no_json_field_goes_or_changes(own_cluster):
    Path("rota.yaml").write_text(
        "resources: {licence: {consumable: true, cluster: 4}}\n"
        "quotas: [{name: all, users: ['*'], limit: {cpus: 64}}]"
    )
    found = set()

    def note(*words):
        label = " ".join(word for word in words[:2] if word.isalpha())
        printed = own_cluster.rota(words[0], "--json", *words[1:], status=None).stdout
        seen = [f"{label} {each}" for each in fields(json.loads(printed))]
        assert seen, label
        found.update(seen)

    note("start", "--cpus=1", "--config=rota.yaml")
    note("submit", "--array=1-2", "sleep", "1.1")
    note("wait", "1")
    note("submit", "--time=1h", "sleep", "3600")
    note("submit", "--time=1h", "true")
    note("reserve", "--at=+2h", "--time=1h")
    for line in (
        "show 1.1", "show 1", "why 3", "logs 1.1", "jobs --all", "hold 3", "release 3", "hosts",
        "queues", "resources", "quotas", "reservations", "cycles", "usage", "shares", "efficiency",
        "web", "token", "status", "doctor", "config check", "config show", "alter --name=b 3",
        "cancel 2 3", "backup ./copy",
    ):  # fmt: skip
        note(*line.split())
    for line in own_cluster.rota("events").stdout.splitlines():
        found.update(f"events {each}" for each in fields(json.loads(line)))
    own_cluster.rota("stop")
    note("restore", "./copy", "--replace")
    compare("json", found)
