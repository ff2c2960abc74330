"""Sends odd requests through the real checks, handlers, state machine and store, by seed."""

import asyncio
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import rota
from rota.api import dispatch
from rota.api.connection import encode_frame
from rota.api.context import Context, Services
from rota.api.queries.store_reader import StoreReader
from rota.api.visibility import Visibility
from rota.engine import event_pages
from rota.model.errors import Refused, RotaError, Unreachable
from rota.model.users import Caller
from rota.protocol.deployment import Deployment
from rota.protocol.requests import HANDLERS, REQUESTS, Access, read_request
from rota.state.explain.site_info import priorities
from tests.support import soak
from tests.support.bad_input import SITE, Rubbish
from tests.support.scenario import ADA


class ActorsWithoutRay:
    """In the real scheduler, any error but a refusal ends the process."""

    def __init__(self, scenario):
        self._scenario = scenario

    def scheduler(self, timeout=None):
        state, now = self._scenario.state, self._scenario.now
        answers = {
            "command": self._command,
            "query": lambda question: question(state.tables, now),
            "dry_run": lambda command: state.try_out(command, now),
            "why": lambda job: state.why(job, now),
            "breakdown": lambda job: state.breakdown(job, now),
            "explain": lambda waiters, jobs: (state.refusals(waiters, now), state.running(jobs)),
            "priorities_and_samples": lambda *_: (priorities(state.tables, [], now), [], []),
            "shares": lambda: state.shares(now),
            "samples": dict,
            "rights": lambda caller: (caller.started_cluster, True),
            "confirm": lambda *_: [],
        }
        methods = {name: partial(_refusing_only, answer) for name, answer in answers.items()}
        events = partial(event_pages.next_page, self._scenario.store)
        return SimpleNamespace(summary=_unreachable, events=events, **methods)

    def gateway(self, host, timeout=None):
        return SimpleNamespace(ask_keeper=_unreachable)

    def _command(self, token, command):
        scenario = self._scenario
        answer = scenario.state.command(command, scenario.now)
        try:
            scenario.commit()
        except Refused as error:
            raise AssertionError("a commit was refused") from error
        return answer


async def _unreachable(*_):
    raise Unreachable("there is no Ray here")


async def _refusing_only(answer, *arguments):
    try:
        return answer(*arguments)
    except Refused:
        raise
    except Exception as error:
        raise AssertionError("this would end the scheduler") from error


def services_of(scenario):
    actors = ActorsWithoutRay(scenario)
    deployment = Deployment("0", "a", "/nowhere", False, "root", is_shared=True)
    return Services(deployment, "a", actors, StoreReader(scenario.path, "a", "a", actors), None)


async def serve(services, caller, message):
    context = Context(services, caller, Visibility(caller, services.actors))
    return await dispatch.serve(read_request(message), context)


async def bombard(scenario, seed, count):
    scenario.configure(SITE)
    able = {"capabilities": {"java": True, "container": True}}
    scenario.add_host("a", cpus=4, memory=4 << 30, gpus="01", **able)
    scenario.add_host("b", cpus=4, memory=4 << 30)
    services, rubbish = services_of(scenario), Rubbish(seed, scenario.now)

    for step in range(count):
        message, caller = rubbish.request(), rubbish.chance.choice([ADA, ADA, Caller("bob")])
        print(step, caller.user, f"{message!a:.1000}")
        with suppress(RotaError):
            answer = await serve(services, caller, message)
            encode_frame({"result": answer})
            if message["op"] in ("submit", "copy"):
                rubbish.last_job = int(answer.id)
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


@soak.seeds(4, 40)
def test_no_request_crashes_the_scheduler_or_poisons_the_store(scenario, seed):
    asyncio.run(bombard(scenario, seed, 400))
    assert scenario.query("SELECT count(*) FROM jobs")[0][0] > 20
    assert scenario.query("SELECT count(*) FROM records")[0][0] > 0


def test_every_request_has_a_handler():
    assert len(REQUESTS) > 40
    assert [op for op, kind in REQUESTS.items() if HANDLERS.keys().isdisjoint(kind.__mro__)] == []


RESTRICTED = {
    "copy": {"token": "t", "id": "1", "hold": False},
    "charge": {"id": "1", "cpus": 1.0},
    "output": {"id": "1", "stream": "stdout", "position": 0, "since": 0.0},
    "deliver": {"token": "t", "id": "1", "position": 0},
    "carry": {"id": "1"},
    "open_stream": {"id": "1", "attempt": 1, "is_for_outputs": False},
    "script": {"id": "1"},
    "job_files": {"id": "1"},
    "job_file": {"id": "1", "name": "result", "inode": 1, "offset": 0},
    "start_step": {"token": "t", "id": "1", "name": "step"},
    "serve_step": {"id": "1", "attempt": 1, "number": 0, "host": "a"},
    "end_step": {"token": "t", "id": "1", "attempt": 1, "number": 0, "is_cancelled": False},
    "reset": {"token": "t", "path": "/"},
    "apply": {"token": "t", "file": "rota.yaml"},
    "operate": {"token": "t", "kind": "disabled", "is_on": True, "patterns": ["*"]},
    "close": {"token": "t", "kill": True},
}


@pytest.mark.parametrize(
    "op", sorted({*RESTRICTED, *(op for op, it in REQUESTS.items() if it.access != Access.USER)})
)
def test_a_restricted_request_is_refused_to_another_user(scenario, op):
    async def ask():
        await serve(services_of(scenario), Caller("bob"), {"op": op, **RESTRICTED[op]})

    scenario.add_host("a", cpus=1)
    scenario.submit()
    refusals = r"job 1 is ada's|only an operator may (reset|change) |only root, .* may stop it"
    with pytest.raises(Refused, match=refusals):
        asyncio.run(ask())


def test_every_request_that_the_client_sends_is_in_the_table():
    """The client cannot import the table, because pydantic would slow down every command."""
    sources = (path.read_text() for path in Path(rota.__file__).parent.rglob("*.py"))
    sending = r'''(?:\.query|\.change)\(\s*"(\w+)"'''
    sent = {op for text in sources for op in re.findall(sending, text)}
    assert len(sent) > 25
    assert sent - REQUESTS.keys() == set()
