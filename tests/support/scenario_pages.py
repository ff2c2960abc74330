"""The web page of a `Scenario`, served over HTTP to any user, with no Ray and no accounts."""

import asyncio
import html
import re
import secrets
from types import SimpleNamespace

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from rota.api.context import Context, Services
from rota.api.http.authentication import Login
from rota.api.http.pages import WebPages
from rota.api.http.responses import with_error_pages
from rota.api.http.user_requests import USER_KEY, HttpUser
from rota.api.queries.store_reader import StoreReader
from rota.api.visibility import Visibility
from rota.model.errors import Unreachable
from rota.model.users import Caller
from rota.model.views.cluster import ClusterSummary
from rota.policies.limits.access_lists import is_operator
from rota.protocol.deployment import Deployment
from rota.state.explain import listings
from rota.store.web_tokens import StoredToken


class _Actors:
    """The scheduler answers from the scenario's state machine, and no host's gateway answers."""

    def __init__(self, scenario):
        self._scenario = scenario

    def scheduler(self, timeout=None):
        return self

    def gateway(self, host, timeout=None):
        return SimpleNamespace(ask_keeper=self._unreachable)

    async def has_gateway(self, host):
        return False

    async def _unreachable(self, *_):
        raise Unreachable("the host does not answer")

    async def command(self, token, command):
        return self._scenario.command(command)

    async def confirm(self, attempts, timeout):
        return []

    async def rights(self, caller):
        return is_operator(caller, self._scenario.state.settings), True

    async def explain(self, waiters, jobs):
        state = self._scenario.state
        return state.refusals(waiters, self._scenario.now), state.running(jobs)

    async def why(self, job):
        return self._scenario.state.why(job, self._scenario.now)

    async def breakdown(self, job):
        return self._scenario.state.breakdown(job, self._scenario.now)

    async def overview(self):
        return SimpleNamespace(hosts=self._scenario.state.hosts())

    async def summary(self):
        state, now = self._scenario.state, self._scenario.now
        hosts = listings.host_summaries(state.tables)
        queues = listings.queue_summaries(state.tables, now)
        return ClusterSummary(hosts, queues, [], state.shares(now), [], {})


def application(scenario, user):
    actors = _Actors(scenario)
    deployment = Deployment("0", "head", "/nowhere", False, "root", is_shared=True)
    store = StoreReader(scenario.path, "head", "head", actors)
    services, caller = Services(deployment, "head", actors, store, None), Caller(user)

    @web.middleware
    async def log_in(request, handler):
        context = Context(services, caller, Visibility(caller, actors))
        request[USER_KEY] = HttpUser(context, Login(token_of(user), token_of(user).read_only_key))
        return await with_error_pages(handler(request))

    served = web.Application(middlewares=[log_in])
    served.add_routes(WebPages("head").routes())
    return served


def token_of(user):
    return StoredToken(user, "default", f"the secret of {user}", 0.0, None)


class Visitor:
    """Each of its methods returns the status and the text of the page that it ends on."""

    def __init__(self, scenario, user):
        self._scenario, self._user = scenario, user
        self.page_key = token_of(user).page_key

    def request(self, method, path, **options):
        async def send():
            served = application(self._scenario, self._user)
            async with TestClient(TestServer(served)) as client:
                response = await client.request(method, path, **options)
                return response.status, await response.text()

        return asyncio.run(send())

    def get(self, path):
        return self.request("GET", path)

    def act(self, action, target, headers=None, **fields):
        """Sends a form with the page key, whether or not the page would have offered it."""
        form = {"page_key": self.page_key, "form_id": secrets.token_hex(), "target": str(target)}
        form |= fields
        return self.request("POST", f"/actions/{action}", data=form, headers=headers)

    def buttons(self, path):
        status, text = self.get(path)
        assert status == 200, text
        return re.findall(r'(?:action="/actions|href="/confirm)/(\w+)', text)


def section_text(page, name):
    """The words of one section of a page, without its tags."""
    inside = page.partition(f'<section id="{name}"')[2].partition("</section>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", inside.partition(">")[2])).split())
