import pytest

from rota.model.errors import Refused
from rota.model.users import Caller

BOB = Caller("bob")


@pytest.fixture(autouse=True)
def _host(scenario):
    scenario.add_host(cpus=4)


def test_only_operators_raise_a_priority_above_0_or_give_tickets(scenario):
    scenario.configure(
        "groups: {staff: ['%wheel']}\naccess: {operators: '@staff', deadline_users: eve}"
    )
    for options in ({"priority": 1}, {"override_tickets": 1}, {"deadline": 1e9}):
        with pytest.raises(Refused, match="only an operator"):
            scenario.submit(caller=BOB, **options)
    job = scenario.submit(caller=BOB, priority=-5, hold=True)
    with pytest.raises(Refused, match="above 0"):
        scenario.alter(job, caller=BOB, spec={"priority": 1})
    scenario.alter(job, caller=Caller("eve", frozenset({"wheel"})), spec={"priority": 9})
    scenario.alter(job, caller=BOB, spec={"name": "keeps its priority"})
    assert scenario.show(job).priority == 9


def test_access_lists_guard_the_cluster_and_its_projects(scenario):
    scenario.configure("""
        groups: {lab: [ada, "@students"], students: [bob, eve]}
        access: {users: "@lab"}
        projects: {secret: {users: "@lab", excluded_users: eve}}
        users: {bob: {default_project: secret}}
    """)
    assert scenario.show(scenario.submit(caller=BOB)).project == "secret"
    with pytest.raises(Refused, match='eve may not submit to the project "secret"'):
        scenario.submit(caller=Caller("eve"), project="secret")
    with pytest.raises(Refused, match="may not submit jobs"):
        scenario.submit(caller=Caller("stranger"))


def test_an_unknown_project_is_the_users_unless_projects_are_strict(scenario):
    job = scenario.submit(project="anything")
    assert scenario.state.breakdown(job, scenario.now).share_path == "/ada"
    scenario.configure("{access: {strict_projects: yes}, shares: {tree: {physics: }}}")
    scenario.submit(project="physics")
    with pytest.raises(Refused, match='did you mean "physics"'):
        scenario.submit(project="fysics")


def test_a_user_at_the_cap_waits_and_names_it_while_others_start(scenario):
    scenario.configure("caps: {running_per_user: 2}")
    scenario.submit(array="1-100"), scenario.submit(user="bob")
    assert scenario.running == ["1.1", "1.2", "2"]
    assert "ada is at the cap of 2 tasks" in scenario.reason(1).message
    with pytest.raises(Refused, match="would pass a cap"):
        scenario.submit(now=True, user="bob", array="1-2")
    scenario.finish("1.1")
    assert scenario.running == ["1.2", "2", "1.3"]


def test_arrays_and_queued_jobs_have_caps(scenario):
    scenario.configure("caps: {running_per_array: 3, queued_per_user: 2}")
    scenario.submit(array="1-100", max_running=50), scenario.submit(hold=True)
    assert len(scenario.running) == 3
    with pytest.raises(Refused, match="ada has 2 unfinished jobs"):
        scenario.submit()
    scenario.control("cancel", 2)
    assert scenario.submit() == 3
    assert "is not requeued: ada has 2" in scenario.control("requeue", 2).unaffected[0]


def test_a_user_cannot_move_a_running_jobs_usage_to_another_project(scenario):
    job = scenario.submit(caller=BOB, project="a")
    with pytest.raises(Refused, match="only an operator may move"):
        scenario.alter(job, caller=BOB, spec={"project": "b"})


def test_people_act_only_on_their_own_jobs_and_only_operators_on_the_settings(scenario):
    scenario.configure("access: {operators: [olga]}")
    scenario.add_host()
    own, other = scenario.submit(user="bob", hold=True), scenario.submit(hold=True)
    for act in (
        lambda caller: scenario.alter(own, other, spec={"name": "new"}, caller=caller),
        lambda caller: scenario.control("cancel", own, other, caller=caller),
        lambda caller: scenario.configure("access: {operators: [olga]}", caller),
    ):
        before = scenario.show(own)
        with pytest.raises(Refused, match="operator"):
            act(Caller("bob"))
        assert scenario.show(own) == before
        act(Caller("olga"))
    assert scenario.states(own, other) == ["cancelled", "cancelled"]


def test_root_runs_no_jobs_on_a_shared_cluster_unless_allowed(scenario):
    scenario.add_host()
    root = Caller("root", started_cluster=True, is_shared_root=True)
    with pytest.raises(Refused, match=r"access\.root_jobs"):
        scenario.submit(caller=root)
    scenario.configure("access: {root_jobs: true}")
    assert scenario.states(scenario.submit(caller=root)) == ["running"]
