"""Changing the time limit of a task that is running."""

import pytest

from rota.model.errors import Refused
from rota.model.users import Caller

BOB = Caller("bob")


def test_an_owner_may_lower_it_and_only_an_operator_may_raise_it(scenario):
    scenario.add_host()
    job = scenario.submit(time=100, caller=BOB)
    scenario.alter(job, caller=BOB, request={"time_limit": 50}, running_too=True)
    for more in (60, None):
        with pytest.raises(Refused, match="operator"):
            scenario.alter(job, caller=BOB, request={"time_limit": more}, running_too=True)
    with pytest.raises(Refused, match="needs --time"):
        scenario.alter(job, resources={"cpus": 2}, running_too=True)
    assert list(scenario.hosts["node"].time_limits.values()) == [50]


def test_a_host_that_was_away_gets_it_when_it_is_back(scenario):
    scenario.add_host()
    job = scenario.submit(time=100)
    scenario.disconnect()
    scenario.alter(job, request={"time_limit": 500}, running_too=True)
    scenario.restart()
    scenario.hosts["node"].time_limits.clear()
    scenario.connect()
    assert list(scenario.hosts["node"].time_limits.values()) == [500]
    assert scenario.state.tables.allocations.next_end > scenario.now + 400
