import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.mutations import MUTATIONS
from tests.faults.seeds import play

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("first", [0, pytest.param(100, marks=pytest.mark.slow)])
def test_no_fault_breaks_a_promise(first):
    seeds = range(first, first + (400 if first else 60))
    assert {seed: broken for seed in seeds if (broken := play(seed).broken)} == {}


@pytest.mark.parametrize("rule", MUTATIONS)
def test_the_simulation_notices_a_rule_that_is_taken_out(rule):
    with MUTATIONS[rule]():
        seed = next((seed for seed in range(500) if play(seed).broken), None)
    assert seed is not None
    assert play(seed).broken == []


def test_a_seed_replays_in_another_process():
    def story(hash_seed):
        command = [sys.executable, "-m", "tests.faults", "--replay", "7"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)

    assert "task started" in (first := story("1"))
    assert story("2") == first
