"""What an ordinary user may ask for on a cluster whose settings do not say."""

import pytest

from rota.model.cluster.usage import CurrentUsage, LiveUsage, Usage
from rota.model.errors import Refused
from rota.model.users import Caller

BOB = Caller("bob")
QUEUES = "queues: {all.q: {}, urgent: {subordinates: [all.q]%s}}\naccess: {operators: [eve]}"


@pytest.fixture
def host(scenario):
    return scenario.add_host(cpus=2, memory=8 << 30)


def test_a_queue_that_suspends_other_jobs_is_for_operators(scenario, host):
    scenario.configure(QUEUES % "")
    others = scenario.submit(2, user="carl")
    with pytest.raises(Refused, match="is for operators"):
        scenario.submit(2, queue="urgent", caller=BOB)
    scenario.submit(2, queue="*", caller=BOB)
    assert scenario.states(others) == ["running"]

    urgent = [scenario.submit(queue="urgent", caller=Caller(user)) for user in ("eve", "ada")]
    assert scenario.states(others, *urgent) == ["suspended", "running", "running"]


def test_such_a_queue_is_open_to_the_users_that_it_names(scenario, host):
    scenario.configure(QUEUES % ', users: ["*"]')
    assert scenario.states(scenario.submit(queue="urgent", caller=BOB)) == ["running"]


@pytest.mark.parametrize("site", ["shares: {tree: {physics: {}}}", "projects: {physics: {}}"])
def test_where_a_site_names_projects_another_name_is_refused(scenario, host, site):
    free = scenario.submit(project="physcis", hold=True)
    scenario.configure(site)
    with pytest.raises(Refused, match='did you mean "physics"'):
        scenario.submit(project="physcis")
    with pytest.raises(Refused, match='did you mean "physics"'):
        scenario.alter(free, spec={"project": "fysics"})

    scenario.configure(f"{site}\naccess: {{strict_projects: false}}")
    assert scenario.show(scenario.submit(project="any")).project == "any"


def test_only_operators_may_set_a_deadline(scenario, host):
    with pytest.raises(Refused, match="only an operator"):
        scenario.submit(deadline=scenario.now + 60, caller=BOB)


def test_memory_in_use_by_a_job_that_asked_for_none_is_not_given_out(scenario, host):
    greedy = scenario.submit()
    (attempt,) = host.running
    host.report_load(tasks=[LiveUsage(attempt, 1.0, Usage(), CurrentUsage(rss=6 << 30))])
    scenario.deliver()
    modest = scenario.submit(memory=4 << 30)
    assert scenario.states(modest) == ["pending"]
    assert "6G in use by jobs that asked for none" in str(scenario.why(modest))

    scenario.finish(greedy)
    assert scenario.states(modest) == ["running"]
