"""The pages of a cluster with more hosts and users than fit on one, from the real state machine."""

import re

import pytest
from msgspec import to_builtins

from rota.model.views.listings import Scope
from rota.state.explain import listings
from rota.store.queries import accounting, dashboard, host_timeline
from rota.store.reader import read_transaction
from rota.web import render

COUNT = 210


@pytest.fixture
def view(scenario):
    began = scenario.now
    for number in range(COUNT):
        scenario.add_host(f"node{number:03}")
        scenario.submit(user=f"user{number:03}")
    scenario.pass_time(60)
    scenario.finish_all()
    period = began, scenario.now, scenario.now
    with read_transaction(scenario.path) as database:
        return {
            "now": scenario.now,
            "is_down": False,
            "pruned_before": None,
            "problems": [],
            "reservations": [],
            "queues": [],
            "hosts": listings.host_summaries(scenario.state.tables),
            "shares": to_builtins(scenario.state.shares(scenario.now)),
            "timeline": host_timeline.timeline(database, *period, None),
            "use": dashboard.cpu_use(database, *period),
            "waits": dashboard.waits(database, *period[:2]),
            "usage": {
                by: to_builtins(accounting.usage(database, by, Scope()))
                for by in ("user", "project")
            },
            "efficiency": {"flagged": [], "jobs": 0},
        }


def section(text, name):
    return text.partition(f'<section id="{name}"')[2].partition("</section>")[0]


@pytest.mark.parametrize(
    ("page", "name", "word"),
    [("hosts", "timeline", "node"), ("hosts", "hosts", "node"), ("shares", "users", "user"),
     ("shares", "shares", "user")],
)  # fmt: skip
def test_the_next_page_leads_to_every_row(view, page, name, word):
    seen, numbers = set(), {}
    while True:
        visit = {"cluster": "head", "user": "ada", "query": numbers, "page_numbers": numbers}
        visit |= {"outcome": None, "login_id": "", "host_actions": {}}
        text = section(render.page(page, view | visit), name)
        assert f"of {COUNT}</span>" in text
        seen.update(re.findall(rf"{word}[0-9]{{3}}", text))
        if not (link := re.search(r'href="\?(\w+)=([0-9]+)">Next', text)):
            break
        numbers = {link[1]: int(link[2])}
    assert len(seen) == COUNT


def test_the_report_has_every_host_and_user_and_tells_of_pruned_jobs(view):
    fields = {"title": "rota", "is_past": False, "period": "", "pruned_before": view["now"]}
    text = render.page("report", view | fields)
    assert len(set(re.findall(r"Tasks on (node[0-9]{3})", text))) == COUNT
    assert len(set(re.findall(r"user[0-9]{3}", section(text, "users")))) == COUNT
    assert f"the sum of {COUNT - 6} more users" in text
    assert "are no longer kept" in text
