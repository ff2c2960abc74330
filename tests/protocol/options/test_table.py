"""The table of submit options, from the client's readers to the job that the gateway builds."""

import json

import pytest
from msgspec import msgpack

from rota.api.job_builder import submit_command
from rota.model.errors import Invalid
from rota.model.jobs.job import JobSpec, with_changes
from rota.protocol import requests
from rota.protocol.options.job_fields import changes_for, options_of
from rota.protocol.options.table import ALL_OPTIONS, ALTER_OPTIONS
from tests.support.scenario import ADA

# Each option is tried with the first of these that its reader takes. So a new one needs no entry.
SAMPLES = (True, "3-5", "3", "200M", "+2h", "2h", "USR1@9s", "disk", "steps", "slurm", "a=b")
SENT = [name for name, option in ALL_OPTIONS.items() if not option.on_client]


def sample(name):
    for text in SAMPLES:
        try:
            return ALL_OPTIONS[name].read(text)
        except Invalid:
            pass
    raise AssertionError(f"add a value of {name} to SAMPLES")


def submitted(options):
    fields = {"token": "t", "command": ["true"], "cwd": "/", "environment": {}, "umask": 0}
    request = requests.Submit.read(fields | {"options": json.loads(json.dumps(options))})
    return submit_command(request, b"", ADA, "host")


def needed_by(name):
    if name == "sweep":
        return {"array": "1-1"}
    if name == "table_columns":
        return {"array": "1-1", "sweep": ["a=1", "b=2", "c=3"]}
    return {other: sample(other) for other in ALL_OPTIONS[name].needs[:1]}


@pytest.mark.parametrize("name", SENT)
def test_every_option_changes_the_job_and_can_be_stored(name):
    others = needed_by(name)
    command = submitted(others | {name: sample(name)})
    assert command != submitted(others)
    assert msgpack.decode(msgpack.encode(command.spec), type=JobSpec) == command.spec


@pytest.mark.parametrize("name", SENT)
def test_a_reader_accepts_its_own_result_after_the_trip_through_json(name):
    value = sample(name)
    assert ALL_OPTIONS[name].read(json.loads(json.dumps(value))) == value


@pytest.mark.parametrize("name", SENT)
def test_the_gateway_refuses_a_bad_value_by_the_name_of_its_option(name):
    with pytest.raises(Invalid, match=f"^--{name.replace('_', '-')}: "):
        submitted({name: [[[None]]]})


@pytest.mark.parametrize("name", [name for name in ALL_OPTIONS if name not in SENT])
def test_the_gateway_refuses_an_option_that_only_the_client_can_act_on(name):
    with pytest.raises(Invalid, match="has no meaning"):
        submitted({name: sample(name)})


@pytest.mark.parametrize("name", [name for name in ALTER_OPTIONS if name not in ("name", "slots")])
def test_none_puts_an_option_back_to_its_default(name):
    others = needed_by(name)
    plain, changed = submitted(others).spec, submitted(others | {name: sample(name)}).spec
    assert options_of(changed)[name] != options_of(plain)[name]
    assert with_changes(changed, changes_for({name: None})) == plain


@pytest.mark.parametrize(
    ("name", "other"),
    [(name, other) for name in SENT for other in ALL_OPTIONS[name].conflicts],
)
def test_options_that_conflict_are_refused(name, other):
    with pytest.raises(Invalid, match="cannot go with"):
        submitted(needed_by(other) | {name: sample(name), other: sample(other)})


@pytest.mark.parametrize("name", [name for name in SENT if ALL_OPTIONS[name].needs])
def test_an_option_is_refused_without_the_one_that_it_needs(name):
    with pytest.raises(Invalid, match=" needs --"):
        submitted({name: sample(name)})


@pytest.mark.parametrize("name", [name for name in SENT if ALL_OPTIONS[name].instead_of])
def test_an_option_is_refused_together_with_the_one_that_it_replaces(name):
    other = ALL_OPTIONS[name].instead_of
    with pytest.raises(Invalid, match="takes the place of"):
        changes_for({name: sample(name), other: sample(other)})
