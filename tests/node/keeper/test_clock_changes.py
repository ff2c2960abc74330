"""The wall clock jumps by a year, for the keeper and its shepherds alone."""

import os
import signal
import time
from pathlib import Path

import pytest

from rota.model.messages.host_orders import Stop
from tests.support.keeper import KeeperRig, summoner
from tests.support.programs import needs
from tests.support.waiting import gated, lines, open_gate, pid_in, until

DAY = 86400
YEAR = 365 * DAY


@pytest.fixture
def fooled(tmp_path):
    def set_clock(offset):
        Path("offset.new").write_text(f"{offset:+}\n")
        Path("offset.new").replace("offset")

    def jump(offset):
        set_clock(offset)
        rig.clock_offset = offset
        until(lambda: abs(rig.next_sample(after=1).load.at - time.time() - offset) < DAY)

    set_clock(0)
    summon = summoner(
        LD_PRELOAD=str(next(Path("/usr").glob("lib*/**/faketime/libfaketimeMT.so.1"))),
        FAKETIME_TIMESTAMP_FILE=os.path.abspath("offset"),
        FAKETIME_NO_CACHE="1",
        FAKETIME_DONT_FAKE_MONOTONIC="1",
        NO_FAKE_STAT="1",
    )
    rig = KeeperRig(tmp_path / "cluster", summon, cgroups=False, sample_interval=0.1)
    yield rig, jump
    rig.close()


@needs("faketime")
@pytest.mark.parametrize("offset", [YEAR, -YEAR])
def test_a_jump_of_the_clock_harms_no_limit_grace_sample_or_duration(fooled, offset):
    keeper, jump = fooled
    began = time.monotonic()
    patient = keeper.start(gated("patient"), time_limit=3600)
    lost = keeper.start(gated("lost"))
    saving = f"trap '{gated('saving', 'echo saved; exit')}' TERM; {gated('graced')}"
    graced = keeper.start(saving, kill_grace=3600)
    for name in ("patient", "lost", "graced"):
        pid_in(f"{name}.started")
    keeper.send(Stop(graced))
    pid_in("saving.started")
    limited = keeper.start("sleep 600", time_limit=2)
    keeper.shepherd_of(limited)

    jump(offset)
    ends = {limited: keeper.report(limited)}
    live = keeper.next_sample().tasks
    assert {each.attempt for each in live} == {patient, lost, graced}
    assert all(2 <= each.run_seconds <= time.monotonic() - began for each in live)

    open_gate("patient"), open_gate("saving")
    os.kill(keeper.shepherd_of(lost)["shepherd"], signal.SIGKILL)
    ends |= {attempt: keeper.report(attempt) for attempt in (patient, lost, graced)}
    codes = [end.cause and end.cause.code for end in ends.values()]
    assert codes == ["time_limit", None, "shepherd_lost", "stopped"]
    assert "saved" in lines(f"rota-{graced}.out")
    for end in ends.values():
        assert 2 <= end.ended_at - end.started_at <= time.monotonic() - began
