from pathlib import Path

import pytest

from rota.model.settings.ordering import ShareSettings
from rota.policies.order.usage_decay import decayed
from rota.store.decayed_usage_cache import UsageLedger

HALF_LIFE = 500


@pytest.mark.parametrize("fate", ["lives", "restarts", "loses its file"])
def test_usage_is_charged_once_whatever_happens_to_the_ledger(scenario, fate):
    scenario.add_host(cpus=3)
    ledger, start = UsageLedger(scenario.path), scenario.now
    scenario.submit(user="bob", cpus=2)
    for _ in range(7):
        scenario.finish(scenario.submit(user="ada"), after=40)
        if fate == "loses its file":
            Path(f"{scenario.path}.ledger").write_bytes(b"\x93torn")
        if fate != "lives":
            ledger = UsageLedger(scenario.path)
        usage = ledger.usage(ShareSettings(HALF_LIFE), {}, scenario.now, scenario.clock)

    one_slot = decayed(1, start, scenario.now, scenario.now, HALF_LIFE)
    assert usage == pytest.approx({("ada", ""): one_slot, ("bob", ""): 2 * one_slot})
