import re
from pathlib import Path

import pytest

from rota.client.submit.scripts import Script
from rota.client.submit.submission import build_submission
from rota.model.errors import Invalid
from rota.protocol.options.combining import read_keywords


def test_directives_are_read_as_a_shell_would_split_them():
    text = (
        b'#!/bin/sh\n\n#ROTA --name "a #b" --time=1h  # why\n#ROTA --after 1 --hold --after 2,3\n'
    )
    expected = {"name": "a #b", "time": 3600, "after": ["1", "2", "3"], "hold": True}
    assert Script("s", text).directives.options() == expected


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
        submitted(f"#!/bin/sh\n#ROTA {line}\n")


def submitted(text, name="s", **options):
    Path(name).write_text(text, newline="")
    return build_submission([name], read_keywords(options), must_exist=True)


@pytest.mark.parametrize(
    "line",
    [
        "#SBATCH --array=1-5",
        "#PBS -l mem=1gb",
        "#BSUB -n 4",
        "#sbatch -n 2",
        "  #OAR -l x",
        " #$ -h",
    ],
)
def test_another_schedulers_lines_that_cannot_be_read_are_refused_unless_to_be_ignored(line):
    """With no cluster to ask for the site's names, not even a dialect's lines can be read."""
    with pytest.raises(Invalid, match=r"s:3: .*#[A-Z$]+ lines are not read.* --ignore-other"):
        submitted(text := f"#!/bin/sh\n#ROTA --cpus 2\n{line}\ntrue\n")
    assert submitted(text, ignore_other_directives=True).fields["options"] == {"cpus": 2}


@pytest.mark.parametrize(
    "line",
    [
        "#ROTA: --cpus 2",
        "#rota cpus=2",
        "# ROTA --cpsu 2",
        "#SBATCH \u2013a 1-5",
        "#rota \u2014hold",
    ],
)
def test_a_mistyped_directive_is_refused(line):
    with pytest.raises(Invalid, match="s:2: "):
        submitted(f"#!/bin/sh\n{line}\ntrue\n")


@pytest.mark.parametrize("prefix", ["#rota", "#Rota", "  #ROTA"])
def test_the_letter_case_of_a_directive_does_not_matter(prefix):
    assert submitted(f"{prefix} --array 1-3\ntrue\n").fields["options"] == {"array": "1-3"}


@pytest.mark.parametrize(
    ("name", "text", "told"),
    [
        ("s", "set -e\n\n#ROTA --cpus 2\n", "s:3: a #ROTA line must come before"),
        ("s", "cat <<E\nit's\nE\n# isn't\n#rota --cpus 2\n", "s:5: a #ROTA line must come before"),
        ("s.py", '"""Trains."""\n#ROTA --cpus 2\n', "s.py:2: a #ROTA line must come before"),
        ("s.py", "# ROTA --cpus 2\n", 's.py:1: write "#ROTA" with no space'),
        ("s", "#ROTA --array 1-2\n#ROTA --array 3-4\n", "s:2: --array is given twice"),
        ("s", "#ROTA --env A=1 --env A=2\n", "s:1: --env: A is given twice"),
    ],
)
def test_a_directive_that_would_have_no_effect_is_refused_with_its_line(name, text, told):
    with pytest.raises(Invalid, match=re.escape(told)):
        submitted(text, name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s", "cat > next.sh <<'END'\n#ROTA --cpus 2\n#SBATCH -n 2\nEND\n"),
        ("s", "cat <<-END | sh\n\t#ROTA --cpus 2\n\tEND\n"),
        ("s", 'echo "\n#ROTA --cpus 2\n" > next.sh\n'),
        ("s.py", "text = '''\n#ROTA --cpus 2\n'''\n"),
        ("s", "##ROTA --cpus 2\n##SBATCH -n 2\n# rota --version says\n#rota is a scheduler\n"),
    ],
)
def test_text_that_only_looks_like_a_directive_is_left_alone(name, text):
    job = submitted(text, name)
    assert (job.fields["options"], job.notes) == ({}, [])


def test_the_command_line_overrides_a_directive():
    text = "#ROTA --array 1-2 --host a --slots 2-4 --resource x=1,y=1 --after 1\n"
    job = submitted(text, array="5-6", host="b", cpus=3, resource="x=2", after=2)
    assert job.fields["options"] == {
        "array": "5-6",
        "host": ["b"],
        "cpus": 3,
        "resource": [("x", "2"), ("y", "1")],
        "after": ["1", "2"],
    }
    swept = submitted("#ROTA --sweep lr=1,2 --sweep n=3\n", sweep="lr=9")
    assert swept.fields["options"]["sweep"] == [("lr", ["9"]), ("n", ["3"])]


@pytest.mark.parametrize(
    "ends", [("\n", "\r\n", "\r\n"), ("\n", "\n", "\r\r\n"), ("\r\n", "\n", "\n")]
)
def test_a_script_with_mixed_line_ends_is_the_same_as_a_clean_one(ends):
    text = "".join(map(str.__add__, ["#!/bin/sh", "X=1", "echo $X"], ends))
    assert submitted(text).payload == b"#!/bin/sh\nX=1\necho $X\n"


@pytest.mark.parametrize("option", ["memory", "slot_memory", "soft_memory"])
@pytest.mark.parametrize("amount", [0.5, 4, 4096, "512K"])
def test_memory_in_which_no_process_can_run_is_refused(option, amount):
    with pytest.raises(Invalid, match="no process can run in"):
        read_keywords({option: amount})


def test_the_first_line_names_the_interpreter_as_for_the_kernel():
    assert Script("s", b"#! /usr/bin/env -S a b\n").interpreter == ["/usr/bin/env", "-S a b"]
    assert Script("s", b"true\n").interpreter == ["/bin/sh"]


def test_data_further_down_a_clean_script_is_left_alone():
    assert Script("s", b"#!/bin/sh\n\r\n\0").content == b"#!/bin/sh\n\r\n\0"
