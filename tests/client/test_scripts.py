import re

import pytest

from rota.client.scripts import Script
from rota.model.errors import Invalid


def test_directives_are_read_as_a_shell_would_split_them():
    text = (
        b'#!/bin/sh\n\n#ROTA --name "a #b" --time=1h  # why\n#ROTA --after 1 --hold --after 2,3\n'
    )
    expected = {"name": "a #b", "time": 3600, "after": ["1", "2", "3"], "hold": True}
    assert Script("s", text).options == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--cpu 2", 's:2: unknown option "--cpu" (did you mean "--cpus"?)'),
        ("--time 90", 's:2: --time: the duration "90"'),
        ("--name --hold", "s:2: --name needs a value"),
        ("--hold=yes", "s:2: --hold takes no value"),
        ("--name 'open", "s:2: no closing quotation"),
    ],
)
def test_a_bad_directive_is_named_with_its_line(line, message):
    with pytest.raises(Invalid, match=re.escape(message)):
        Script("s", f"#!/bin/sh\n#ROTA {line}\n".encode())


@pytest.mark.parametrize(
    "text", [b"#SBATCH -n 2\n", b"#PBS -l x\n", b"true\n#ROTA --cpus 2\n", b"# rota --cpus 2\n"]
)
def test_a_line_with_no_effect_gets_a_note(text):
    script = Script("s", text)
    assert (script.options, len(script.notes)) == ({}, 1)


def test_the_first_line_names_the_interpreter_as_for_the_kernel():
    assert Script("s", b"#! /usr/bin/env -S a b\n").interpreter == ["/usr/bin/env", "-S a b"]
    assert Script("s", b"true\n").interpreter == ["/bin/sh"]


def test_data_further_down_a_clean_script_is_left_alone():
    assert Script("s", b"#!/bin/sh\n\r\n\0").content == b"#!/bin/sh\n\r\n\0"
