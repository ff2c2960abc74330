import pytest

from rota.model.trends import STEPS
from rota.model.views import Scope
from rota.store import accounting, panorama
from rota.store.reader import reading


@pytest.fixture
def began(scenario):
    """Two CPUs: bob's job has both for 100 s, then ada's one for 20 s, and then her next runs."""
    scenario.add_host(cpus=2)
    began, first = scenario.now, scenario.submit(2, user="bob", name="Wide É", project="p")
    second = scenario.submit(name="narrow")
    scenario.finish(first, after=100)
    scenario.finish(second, 1, after=20)
    scenario.submit(name="narrow")
    scenario.submit(name="kept", hold=True)
    scenario.pass_time(30)
    return began


def test_use_waits_and_bars_cover_just_the_period(scenario, began):
    since, now = began + 50, scenario.now
    with reading(scenario.path) as database:
        series = panorama.use(database, since, now, now)["series"]
        assert {name: round(sum(each) * 100 / STEPS) for name, each in series.items()} == {
            "bob": 100,
            "ada": 50,
        }
        assert panorama.waits(database, since, now) == [1, 0, 0, 1, 0, 0, 0, 0]
        assert sum(panorama.waits(database, began + 110, now)) == 1
        bars = panorama.bars(database, began + 110, now, now)["bars"]
        assert [(bar["id"], bar["state"]) for bar in bars] == [("3", "running"), ("2", "failed")]


def test_jobs_are_found_by_text_and_state_and_gathered_by_name(scenario, began):
    with reading(scenario.path) as database:

        def found(text="", state=None):
            return [target.job for target in panorama.jobs(database, text, state)]

        assert found() == [3, 4, 2, 1]
        assert (found("wIDE É"), found("2"), found("ada", "failed"), found("%'")) == (
            [1],
            [2],
            [2],
            [],
        )
        narrow = panorama.names(database)[1]
        assert (narrow["jobs"], narrow["tasks"]["failed"], narrow["latest"]) == (2, 1, "3")


@pytest.mark.parametrize(
    ("scope", "users"),
    [({"until": 150}, ["bob", "ada"]), ({"since": 110}, ["ada"]), ({"until": 100}, ["bob"]),
     ({"projects": ["p"]}, ["bob"]), ({"users": ["ada", "' OR 1"]}, ["ada"]),
     ({"queues": ["x"]}, [])],
)  # fmt: skip
def test_usage_is_filtered(scenario, began, scope, users):
    scope = {
        key: began + value if key in ("since", "until") else value for key, value in scope.items()
    }
    with reading(scenario.path) as database:
        assert [row.name for row in accounting.usage(database, "user", Scope(**scope))] == users
