"""Odd requests through the real checks, desk, state machine and store. A failing seed replays."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from rota.actors.registry import SCHEDULER
from rota.api.connection import framed
from rota.api.dispatch import Desk
from rota.api.queries.store_reader import Library
from rota.api.rate_limits import Rations
from rota.api.visibility import Discretion
from rota.model.errors import Refused, RotaError, Unreachable
from rota.model.users import Caller
from rota.protocol.requests import read_request
from rota.state.explain import listings, site_info
from tests.support.bad_input import SITE, Rubbish
from tests.support.scenario import ADA


class SchedulerWithoutRay:
    """In the real one, any error but a refusal ends the process."""

    def __init__(self, scenario):
        self._scenario = scenario

    async def call(self, name, method, *arguments, patience=None):
        if name != SCHEDULER or method == "glance":
            raise Unreachable(name)
        state, now = self._scenario.state, self._scenario.now
        answers = {
            "command": self._command,
            "try_out": lambda command: state.try_out(command, now),
            "why": lambda job: state.why(job, now),
            "breakdown": lambda job: state.breakdown(job, now),
            "explain": lambda waiters, jobs: (state.refusals(waiters, now), state.running(jobs)),
            "standings": lambda *_: (site_info.priorities(state.tables, [], now), [], []),
            "suitable": lambda specs: site_info.suitable(state.tables, specs),
            "vocabulary": lambda: site_info.vocabulary(state.tables),
            "queues": lambda: (state.settings, listings.instances(state.tables, now)),
            "reservations": lambda: listings.reservations(state.tables, now),
            "resources": lambda: listings.amounts(state.tables),
            "quotas": lambda: listings.quotas(state.tables),
            "shares": state.shares,
            "samples": dict,
            "rights": lambda _: (False, True),
            "confirm": lambda *_: [],
        }
        try:
            return answers[method](*arguments)
        except Refused:
            raise
        except Exception as error:
            raise AssertionError(f"{method} would end the scheduler") from error

    def _command(self, token, command):
        scenario = self._scenario
        answer = scenario.state.command(command, scenario.now)
        try:
            scenario.commit()
        except Refused as error:
            raise AssertionError("a commit was refused") from error
        return answer


async def bombard(scenario, seed, count):
    scenario.configure(SITE)
    able = {"capabilities": {"java": True, "container": True}}
    scenario.add_host("a", cpus=4, memory=4 << 30, gpus="01", **able)
    scenario.add_host("b", cpus=4, memory=4 << 30)
    peers, rubbish = SchedulerWithoutRay(scenario), Rubbish(seed, scenario.now)
    library = Library(scenario.path, "a", "a", peers)
    desk = Desk(SimpleNamespace(head="a"), "a", peers, library, None, Rations())

    for step in range(count):
        message, caller = rubbish.request(), rubbish.chance.choice([ADA, ADA, Caller("bob")])
        print(step, caller.user, f"{message!a:.1000}")
        with suppress(RotaError):
            request = read_request(message)
            answer = await desk.answer(request, b"", caller, Discretion(caller, peers))
            framed({"result": answer})
            if request.op in ("submit", "copy") and answer["id"]:
                rubbish.last_job = int(answer["id"])
        if step % 4 == 0 and scenario.running:
            task = rubbish.chance.choice(scenario.running)
            scenario.finish(task, rubbish.chance.choice([0, 0, 1, 99, 100]))
        if step % 40 == 39:
            scenario.ask_share_tree()
            scenario.pass_time(rubbish.chance.choice([10, 4000]))
            scenario.restart()
            scenario.connect("a")
            scenario.connect("b")
            for action in ("undrain", "enable", "resume"):  # or little would ever run
                scenario.operate(action, "*")


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]
)
def test_no_request_crashes_the_scheduler_or_poisons_the_store(scenario, seed):
    asyncio.run(bombard(scenario, seed, 400))
    assert scenario.query("SELECT count(*) FROM jobs")[0][0] > 20
    assert scenario.query("SELECT count(*) FROM records")[0][0] > 0
