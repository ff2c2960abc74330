import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.mutations import MUTATIONS
from tests.faults.seeds import play

ROOT = Path(__file__).parents[2]
# The search for a seed that notices a missing rule begins at one that has done so before.
LIKELY_SEEDS = {"commit-before-reply": 14, "attempt-check": 38, "leases": 120}


def test_no_fault_breaks_a_promise():
    """These are the first seeds of the 10,000 that scripts/faults runs."""
    assert {seed: broken for seed in range(40) if (broken := play(seed).broken)} == {}


@pytest.mark.parametrize("rule", MUTATIONS)
def test_the_simulation_notices_a_rule_that_is_taken_out(rule):
    first = LIKELY_SEEDS.get(rule, 0)
    with MUTATIONS[rule]():
        seed = next((seed for seed in range(first, first + 500) if play(seed).broken), None)
    assert seed is not None
    assert play(seed).broken == []


@pytest.mark.slow
def test_a_seed_replays_in_another_process():
    def story(hash_seed):
        command = [sys.executable, "-m", "tests.faults", "--replay", "7"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)

    assert "task started" in (first := story("1"))
    assert story("2") == first
