"""Dependencies on a failure or a start, jobs of one name in turn, and the ids that tasks use up."""

from rota.engine.mail_text import mail_for
from rota.model.jobs.job import Cause, RerunAndMail
from rota.model.messages.events import Action, Control
from rota.store.queries import task_numbers
from rota.store.reader import read_transaction
from tests.support.scenario import ADA, target


def test_after_failure_starts_on_a_failure_or_a_cancellation_and_is_cancelled_by_success(scenario):
    scenario.add_host(cpus=8)
    failing, cancelled, good = scenario.submit(), scenario.submit(hold=True), scenario.submit()
    jobs = [scenario.submit(after_failure=[each]) for each in (failing, cancelled, good)]
    scenario.finish(failing, exit_code=1)
    scenario.control("cancel", cancelled)
    scenario.finish(good)
    assert scenario.states(*jobs) == ["running", "running", "cancelled"]
    assert scenario.show(jobs[2]).message == f"it needed job {good} to fail, which succeeded"


def test_after_start_waits_only_for_the_start_even_across_a_restart(scenario):
    scenario.add_host(cpus=2)
    first = scenario.submit(hold=True)
    second = scenario.submit(after_start=[first])
    scenario.restart()
    scenario.connect()
    assert scenario.states(second) == ["waiting"]
    scenario.control("release", first)
    assert scenario.state.next_deadline == 0 or scenario.states(second) == ["running"]
    scenario.pass_time(0)
    assert scenario.states(first, second) == ["running", "running"]


def test_jobs_of_one_name_run_in_turn_even_if_one_between_them_is_cancelled(scenario):
    scenario.add_host(cpus=8)
    first = scenario.submit(name="chain")
    second, third = (scenario.submit(name="chain", one_at_a_time=True) for _ in range(2))
    others = [
        scenario.submit(name="other", one_at_a_time=True),
        scenario.submit(name="chain", user="bob", one_at_a_time=True),
    ]
    scenario.control("cancel", second)
    scenario.restart()
    scenario.connect()
    assert scenario.states(third, *others) == ["waiting", "running", "running"]
    assert "earlier jobs of the same name" in scenario.show(third).message
    scenario.finish(first, exit_code=1)
    assert scenario.states(third) == ["running"]


def test_a_requeued_job_does_not_run_beside_a_later_one_of_its_name(scenario):
    scenario.add_host(cpus=8)
    first, second, third = (scenario.submit(one_at_a_time=True) for _ in range(3))
    scenario.finish(first, exit_code=1)
    scenario.control("requeue", first)
    assert scenario.states(first, second, third) == ["waiting", "running", "waiting"]
    scenario.finish(second)
    assert scenario.states(first, third) == ["running", "waiting"]

    scenario.operate("disable", "all.q")
    scenario.finish(first)
    scenario.control("requeue", first)
    assert scenario.states(first, third) == ["pending", "waiting"]


def test_an_array_can_have_one_mail_for_its_end_even_if_its_last_tasks_never_start(scenario):
    scenario.add_host()
    array = scenario.submit(array="1-3", rerun_and_mail=RerunAndMail(False, "eo", ("ada",)))
    scenario.operate("disable", "all.q")
    scenario.finish(f"{array}.1", exit_code=1)
    scenario.state.command(Control(ADA, Action.CANCEL, [target(array)]), scenario.now)
    (mail,) = mail_for(scenario.state.advance(scenario.now), scenario.now)
    assert mail.subject == f"Job {array} (job) Failed"
    assert "Tasks cancelled  = 2" in mail.text


def test_task_numbers_are_never_given_to_a_later_job(scenario):
    scenario.add_host()
    array = scenario.submit(array="0,5", reserves_task_numbers=True, hold=True)
    scenario.restart()
    later = scenario.submit(hold=True)
    assert later == array + 7
    with read_transaction(scenario.path) as database:
        found = task_numbers.find(database, [array, array + 1, array + 2, array + 6, later, 99])
    assert found == [str(array), f"{array}.0", None, f"{array}.5", str(later), None]


def test_without_an_error_state_no_status_is_special_and_a_failed_setup_is_a_failure(scenario):
    scenario.add_host(cpus=3)
    rules = RerunAndMail(has_error_state=False)
    jobs = [scenario.submit(rerun_and_mail=rules) for _ in range(3)]
    scenario.finish(jobs[0], exit_code=99)
    scenario.finish(jobs[1], exit_code=100)
    scenario.finish(jobs[2], exit_code=None, cause=Cause("setup_failed", "no folder"))
    assert scenario.states(*jobs) == ["failed"] * 3
