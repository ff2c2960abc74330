from importlib.resources import files
from pathlib import Path

import pytest

from benchmarks import simulator
from rota.model.errors import RotaError

LOG = Path(str(files("rota.simulator") / "example.swf"))


def test_the_reference_gets_the_log_in_each_round(tmp_path):
    calls = tmp_path / "calls"
    (figure,) = simulator.measure(LOG, ["sh", "-c", f'echo "$1" >> {calls}', "sh"])
    assert calls.read_text().splitlines() == [str(LOG)] * simulator.ROUNDS
    assert figure.detail.endswith("on example.swf")


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (["sh", "-c", "echo bad log >&2; exit 3"], "exited with status 3\nbad log"),
        (["./no-such-simulator"], "cannot run ./no-such-simulator: No such file"),
    ],
)
def test_a_reference_that_fails_gives_an_error_and_no_figure(reference, message):
    with pytest.raises(RotaError, match=message):
        list(simulator.measure(LOG, reference))
