import os
import subprocess
from itertools import product

import pytest

from rota.model.jobs import sweeps

AWKWARD = b"""a  b "c" 'd' $(touch ran) `touch ran` ; * \\ {x} $HOME"""


def test_tasks_are_all_the_combinations_in_order():
    axes = [("a", [b"1", b"2"]), ("b", [b"x", b"y", b"z"])]
    found = [
        tuple(sweeps.values_of_task(axes, task).values())
        for task in range(1, sweeps.task_count(axes) + 1)
    ]
    assert found == list(product(*(values for _, values in axes)))


@pytest.mark.parametrize("shell", [b"/bin/sh", b"bash"])
@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("printf %s {x}", "@"),
        ('printf %s "<{x}>"', "<@>"),
        ("printf %s '<{x}>'", "<@>"),
        ("""printf %s "it's {x}" {x}""", "it's @@"),
        ("""printf %s '"{x}' \\' {x}""", "\"@'@"),
        ("""printf %s 'a\\'{x}""", "a\\@"),
        ("""printf %s "$(printf %s {x} '{x}')" {x}""", "@@@"),
        ("(printf %s {x}); printf %s $(( ({n} + 1) * {n} )) {x}", "@12@"),
        ("# it's a comment\nprintf %s a#'{x}' ' #' {x}", "a#@ #@"),
        ("x=own; printf %s ${x} {y} '{print}'", "own{y}{print}"),
    ],
)
def test_a_value_reaches_a_shell_line_as_text(shell, line, printed):
    values = {"x": AWKWARD, "n": b"3"}
    words = sweeps.command_for([shell, b"-ec", line.encode()], values)
    environment = os.environb | {
        sweeps.variable_name(name): value for name, value in values.items()
    }
    assert subprocess.check_output(words, env=environment) == printed.encode().replace(
        b"@", AWKWARD
    )
    assert os.listdir() == []


@pytest.mark.parametrize(
    "words", ["bash -c --", "bash -c -e", "bash -Ec", "env bash -o pipefail --norc -c"]
)
def test_the_line_is_found_among_a_shells_options(words):
    command = sweeps.command_for([*words.encode().split(), b"echo {x}", b"{x}"], {"x": b"$(a)"})
    assert command[-2:] == [b'echo "${ROTA_SWEEP_X}"', b"$(a)"]


def test_a_value_stays_inside_its_word():
    words = sweeps.command_for([b"gcc", b"-c", b"{x}.c", b"--y={y}"], {"x": AWKWARD, "y": b""})
    assert words == [b"gcc", b"-c", AWKWARD + b".c", b"--y="]


def test_the_columns_of_a_table_change_together_and_slowest():
    axes = [("a", [b"1", b"2"]), ("b", [b"x", b"y"]), ("seed", [b"7", b"8", b"9"])]
    tasks = range(1, sweeps.task_count(axes, columns=2) + 1)
    found = [b"".join(sweeps.values_of_task(axes, task, columns=2).values()) for task in tasks]
    assert found == [b"1x7", b"1x8", b"1x9", b"2y7", b"2y8", b"2y9"]
