from contextlib import closing
from random import Random

import pytest

from tests.chaos import faults, leftovers, promises, trial
from tests.chaos.site import Site
from tests.support.machines import Network
from tests.support.waiting import until

HOSTS = ["node1", "node2", "node3"]
needs_machines = pytest.mark.skipif(bool(Network.obstacle()), reason=str(Network.obstacle()))


def test_a_seed_fixes_the_faults_and_a_hundred_have_every_kind():
    plan = faults.plan(Random(1), 100, HOSTS)
    assert plan == faults.plan(Random(1), 100, HOSTS) != faults.plan(Random(2), 100, HOSTS)
    assert {fault.kind for fault in plan} == {*faults.LIGHT, *faults.HEAVY}


@pytest.mark.slow
@pytest.mark.timeout(900)
@needs_machines
def test_no_promise_is_broken_by_kills_freezes_and_partitions(tmp_path):
    evidence = trial.run(tmp_path, seed=125, fault_count=10, tasks=1000, tell=print)
    dealt = {strike.kind for strike in evidence.strikes}
    assert dealt >= {"kill GCS", "kill keeper", "freeze shepherd", "cut past the grace time"}
    assert len(evidence.runs) > 1000
    assert {name: found for name, found in promises.breaches(evidence).items() if found} == {}


@pytest.mark.slow
@pytest.mark.timeout(400)
@needs_machines
def test_what_is_left_behind_is_noticed(tmp_path):
    with closing(Site(tmp_path, size=2)) as site:
        site.start()
        site.run(site.head, "rota submit --host node2 sleep 600")
        until(lambda: any(site.folder.glob("scratch/*")))
        site.run(site.head, "setsid sleep 601 >/dev/null 2>&1 &")
        found = "\n".join(leftovers.at_rest(site))
    for told in (
        "node2 is up, with 1 slots in use",
        "the scratch folder",
        "left on node2: sleep 600",
        "left on node1: sleep 601",
    ):
        assert told in found
