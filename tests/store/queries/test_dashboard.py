import pytest
from msgspec import msgpack

from rota.model.jobs.job import Target
from rota.model.jobs.launch import Launch
from rota.model.views.listings import Scope
from rota.model.views.trends import STEPS
from rota.store.queries import accounting, dashboard, host_timeline, job_search
from rota.store.reader import read_transaction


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


def test_use_and_bars_cover_just_the_period(scenario, began):
    since, now = began + 50, scenario.now
    with read_transaction(scenario.path) as database:
        series = dashboard.cpu_use(database, since, now, now)["series"]
        assert {name: round(sum(each) * 100 / STEPS) for name, each in series.items()} == {
            "bob": 100,
            "ada": 50,
        }
        bars = host_timeline.timeline(database, began + 110, now, now, None)["bars"]
        assert [(bar["id"], bar["state"]) for bar in bars] == [("3", "running"), ("2", "failed")]


def test_a_wait_counts_in_the_period_in_which_the_task_started_even_if_it_still_runs(
    scenario, began
):
    with read_transaction(scenario.path) as database:
        assert dashboard.waits(database, began, began + 50) == [1, 0, 0, 0, 0, 0, 0, 0]
        assert dashboard.waits(database, began + 50, scenario.now) == [1, 0, 0, 1, 0, 0, 0, 0]
        assert dashboard.waits(database, began + 110, scenario.now) == [1, 0, 0, 0, 0, 0, 0, 0]


def test_the_run_time_of_an_earlier_attempt_is_no_wait(scenario):
    scenario.add_host()
    began, job = scenario.now, scenario.submit(retries=2)
    for _ in range(2):
        scenario.finish(job, 1, after=100)
    with read_transaction(scenario.path) as database:
        assert dashboard.waits(database, began, scenario.now) == [1, 0, 0, 0, 0, 0, 0, 0]


def found(scenario, text="", state=None):
    with read_transaction(scenario.path) as database:
        targets = job_search.jobs(database, job_search.Search(text, state))
        assert job_search.count_jobs(database, job_search.Search(text, state)) == len(targets)
    return list(map(str, targets))


def test_jobs_are_found_by_text_and_state_and_gathered_by_name(scenario, began):
    assert found(scenario) == ["3", "4", "2", "1"]
    assert found(scenario, "2") == found(scenario, "ada", "failed") == ["2"]
    assert found(scenario, "%'") == found(scenario, "2", "running") == []
    with read_transaction(scenario.path) as database:
        narrow = dashboard.name_groups(database)["groups"][1]
    assert (narrow["jobs"], narrow["tasks"]["failed"], narrow["latest"]) == (2, 1, "3")


@pytest.mark.parametrize(
    ("name", "text"),
    [("Wide É", "wIDE é"), ("Straße", "STRASSE"), ("ΟΔΟΣ", "οδος"), ("Привет", "пРИВЕТ"),
     ("İstanbul", "istanbul"), ("cafe\u0301", "CAF\u00c9"), ("align", "\uff21lign"),
     ("align", "  align\t"), ("align", "\u00a0align"), ("align", "ada align"),
     ("two words", "two  words")],
)  # fmt: skip
def test_a_search_ignores_letter_case_unicode_forms_and_spaces(scenario, name, text):
    scenario.add_host()
    job, _ = scenario.submit(name=name), scenario.submit(name="öther")
    assert found(scenario, text) == [str(job)]


def test_an_id_finds_its_job_or_tasks_before_the_names_that_have_it(scenario):
    scenario.add_host()
    scenario.submit(array="1-200", hold=True)
    scenario.submit(name="version 1.102")
    assert found(scenario, " 1.102 ") == ["1.102", "2"]
    assert found(scenario, "1") == ["1", "2"]
    assert (found(scenario, "1.5-9"), found(scenario, "1.201")) == (["1.5-9"], [])
    assert found(scenario, "9" * 30) == found(scenario, "2.1") == []


def test_pages_of_tasks_have_each_task_once_and_the_failed_ones_first(scenario):
    scenario.add_host()
    command = scenario.job(array="2-60:2", launch=b"digest")
    command.blobs[b"digest"] = msgpack.encode(Launch([b"true"], b"/", b"", 0))
    job = scenario.command(command).job
    for task in range(2, 50, 2):
        scenario.finish(f"{job}.{task}", int(task % 6 == 0), after=20)
    with read_transaction(scenario.path) as database:
        pages = [job_search.tasks(database, Target(job), None, skip, 7) for skip in range(0, 30, 7)]
        assert job_search.tasks(database, Target(job), None, 700, 7) == pages[-1]
        assert job_search.tasks(database, Target(job), "held", 0, 7) == ("ada", [], 0)
    failed = list(range(6, 50, 6))
    wanted = failed + [task for task in range(2, 61, 2) if task not in failed]
    assert [row.id for _, rows, _ in pages for row in rows] == [f"1.{each}" for each in wanted]


def test_a_failure_has_its_mark_when_its_bar_is_left_out_and_a_host_can_be_chosen(
    scenario, monkeypatch
):
    monkeypatch.setattr(host_timeline, "_MOST_ENDED", 1)
    scenario.add_host("a")
    began = scenario.now
    scenario.finish(scenario.submit(), after=100)
    scenario.finish(short := scenario.submit(), 1, after=0.01)
    with read_transaction(scenario.path) as database:
        whole, other = (
            host_timeline.timeline(database, began, scenario.now, scenario.now, host)
            for host in (None, "b")
        )
    assert ([bar["id"] for bar in whole["bars"]], whole["ended_left_out"]) == (["1"], 1)
    assert [(each["host"], each["id"]) for each in whole["failures"]] == [("a", str(short))]
    assert (other["bars"], other["failures"], other["ended_left_out"]) == ([], [], 0)


def test_the_moment_before_which_jobs_are_pruned_is_known(scenario, began):
    scenario.configure("retention: {history: 1h}")
    with read_transaction(scenario.path) as database:
        assert dashboard.pruned_before(database) is None
    scenario.pass_time(7200)
    for _ in scenario.store.prune(scenario.now - 3600, scenario.now, lambda jobs: None):
        pass
    with read_transaction(scenario.path) as database:
        assert dashboard.pruned_before(database) == scenario.now - 3600


def test_a_suspended_task_is_not_drawn_as_running(scenario, began):
    scenario.control("suspend", 3)
    with read_transaction(scenario.path) as database:
        bars = host_timeline.timeline(database, began, scenario.now, scenario.now, None)["bars"]
        (job,) = host_timeline.jobs_by_host(database)["node"]
    assert (bars[0]["id"], bars[0]["state"], job.state) == ("3", "suspended", "suspended")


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
    with read_transaction(scenario.path) as database:
        assert [row.name for row in accounting.usage(database, "user", Scope(**scope))] == users
