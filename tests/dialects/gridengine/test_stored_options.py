"""What one user says of their job's options is read by the others' qstat."""

import json
import shlex

import pytest

from rota.client.cluster import Cluster
from rota.dialects.gridengine.options.parser import OptionParser
from rota.dialects.gridengine.options.translation import add_submitter
from rota.model.errors import Invalid
from rota.protocol.requests import read_request

OPTIONS = (
    "-l h_rt=1:0:0 -soft -l a -q x -hard -q y -pe smp 2,4-,-8 -t 1-9:2 -tc 2 -p -5 -m abe -M a@b "
    "-v A='1,2',NOT_SET,\udcff=\udcff -ac k=v -dc k -o o -e h:e -i i -cwd -a 197001010000 "
    "-dl 599912312359 -r y -j n -V -hold_jid a,1 -hold_jid_ad b -A \udcff -binding linear:2 -jc x"
)


def submitted(origin):
    extras = {"origin": origin, "variables": {}, "stdin": None, "mail_on": "", "mail_to": []}
    extras |= {"name": "gridengine", "notify": False, "rerunnable": False}
    plain = {"command": ["true"], "cwd": "/", "environment": {}, "umask": 0, "options": {}}
    return read_request({"op": "submit", "token": "t", **plain, "dialect": extras})


def test_the_options_that_qsub_gives_are_kept_as_they_are():
    reader = OptionParser()
    assert not reader.parse_words(shlex.split(OPTIONS))
    add_submitter(reader.given, "job", "/", Cluster().gateway)
    origin = json.dumps(reader.given)
    assert submitted(origin).dialect.origin == origin


@pytest.mark.parametrize("origin", ["[", "[]", "null", "{}", "[" * 100_000], ids=lambda it: it[:4])
def test_options_that_are_no_object_with_a_user_are_refused(origin):
    with pytest.raises(Invalid, match="origin"):
        submitted(origin)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("hard", ["h_rt"]),
        ("hard", {"h_rt": 1}),
        ("q", None),
        ("pe", ["smp"]),
        ("pe", ["smp", "many"]),
        ("pe", ["smp", "9999999999"]),
        ("t", [1, 2]),
        ("r", 2),
        ("tc", ["1"]),
        ("dl", 1e300),
        ("a", float("nan")),
        ("gid", 2**70),
        ("context", [["ac"]]),
        ("S", "\ud800"),
        ("other", [[]]),
    ],
    ids=ascii,
)
def test_an_option_of_another_shape_is_refused_by_name(key, value):
    with pytest.raises(Invalid, match=f"'origin.{key}'"):
        submitted(json.dumps({"user": "ada", key: value}))
