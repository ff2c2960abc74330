"""Guarantees, lending, limits and preemption, on hosts that run nothing."""

import pytest

from rota.model.cluster.usage import CurrentUsage, LiveUsage, Usage
from rota.model.errors import Refused

GIB = 1 << 30


def two_teams(scenario, hosts=1, gpus=4, vision="{gpus: 2}", speech="{gpus: 2}", more=""):
    scenario.configure(
        f"shares: {{tree: {{vision: {{guarantee: {vision}}}, speech: {{guarantee: {speech}}}}}}}\n"
        + more
    )
    for number in range(hosts):
        devices = [str(each) for each in range(gpus)]
        scenario.add_host(f"node{number}", cpus=16, memory=64 * GIB, gpus=devices)


def borrow(scenario, *sizes, project="speech", **options):
    jobs = []
    for size in sizes:
        jobs.append(scenario.submit(gpus=size, project=project, preemptible=True, **options))
        scenario.pass_time(10)
    return jobs


def preempted(scenario):
    return [job for (job,) in scenario.query("SELECT job FROM records WHERE reason = 'preempted'")]


def slow_victims(scenario):
    """From now on, a task that is told to stop ends only when the test says so."""
    scenario.prompt = False

    def exchange():
        for host in scenario.hosts.values():
            while host.orders:
                host.obey()
            if host.connected and host.reports:
                scenario.report(host, len(host.reports))
                exchange()

    return exchange


def row(scenario, name):
    return next(each for each in scenario.state.shares(scenario.now) if each.path == f"/{name}")


def test_only_a_preemptible_job_runs_on_what_is_lent(scenario):
    two_teams(scenario)
    own, beyond = (scenario.submit(gpus=n, project="speech") for n in (2, 1))
    (borrower,) = borrow(scenario, 2)
    assert scenario.states(own, beyond, borrower) == ["running", "pending", "running"]
    speech, vision = row(scenario, "speech"), row(scenario, "vision")
    assert (speech.used["gpus"], speech.borrowed, speech.lent) == (4, {"gpus": 2}, {"gpus": 0})
    assert (vision.guarantee, vision.used["gpus"], vision.lent) == ({"gpus": 2}, 0, {"gpus": 2})


def test_any_job_may_use_what_nobody_is_guaranteed(scenario):
    two_teams(scenario, gpus=6)
    jobs = [scenario.submit(gpus=1, project="speech") for _ in range(5)]
    outsider = scenario.submit(gpus=1)
    assert scenario.states(*jobs, outsider) == ["running"] * 4 + ["pending"] * 2
    assert row(scenario, "vision").lent == {"gpus": 0}
    assert scenario.states(scenario.submit(gpus=2, project="vision")) == ["running"]


def test_the_youngest_borrower_goes_back_to_the_queue_and_spends_no_retry(scenario):
    two_teams(scenario)
    jobs = borrow(scenario, 1, 1, 1, 1, retries=1)
    owner = scenario.submit(gpus=1, project="vision")
    assert scenario.states(*jobs, owner) == ["running"] * 3 + ["pending", "running"]
    assert "was_preempted" in scenario.why(jobs[3])
    scenario.finish(owner)
    scenario.finish(jobs[3], exit_code=1)
    assert scenario.states(jobs[3]) == ["running"]


def test_one_large_victim_is_preferred_to_two_younger_ones(scenario):
    two_teams(scenario, vision="{gpus: 4}", speech="{}")
    large, *_ = borrow(scenario, 2, 1, 1)
    scenario.submit(gpus=2, project="vision")
    assert preempted(scenario) == [large]


def test_victims_are_taken_on_the_host_that_needs_the_fewest(scenario):
    two_teams(scenario, hosts=2, vision="{gpus: 8}", speech="{}")
    pair = borrow(scenario, 2, 2, hosts=("node0",))
    borrow(scenario, 1, 1, 1, 1)
    owner = scenario.submit(gpus=4, project="vision")
    assert (sorted(preempted(scenario)), scenario.where(owner)) == (pair, {"all.q@node0": 1})


def test_a_job_on_several_hosts_is_taken_whole_and_can_take_several(scenario):
    two_teams(scenario, hosts=3, vision="{gpus: 8}", speech="{}")
    (wide,) = borrow(scenario, 4, host_count=2)
    (single,) = borrow(scenario, 4)
    owner = scenario.submit(gpus=4, host_count=2, project="vision")
    assert preempted(scenario) == [wide]
    assert scenario.states(wide, single, owner) == ["pending", "running", "running"]


def test_nothing_is_preempted_unless_the_owners_job_then_fits(scenario):
    two_teams(scenario, hosts=2, vision="{gpus: 4}")
    for name in scenario.hosts:
        scenario.submit(gpus=1, project="speech", hosts=(name,))
    borrow(scenario, 3, 3)
    owner = scenario.submit(gpus=4, project="vision")
    assert (scenario.states(owner), preempted(scenario)) == (["pending"], [])
    assert "within_guarantee" in scenario.why(owner)
    scenario.finish(1)
    assert (scenario.states(owner), len(preempted(scenario))) == (["running"], 1)


def test_a_job_beyond_its_guarantee_preempts_nothing(scenario):
    two_teams(scenario)
    borrow(scenario, 1, 1, 1, 1)
    scenario.submit(gpus=3, project="vision", preemptible=True)
    assert preempted(scenario) == []


def test_a_preemptible_job_within_its_guarantee_is_left_alone(scenario):
    two_teams(scenario, gpus=6)
    (outsider,) = borrow(scenario, 4, project=None)
    borrow(scenario, 1, 1)
    scenario.submit(gpus=1, project="vision")
    assert preempted(scenario) == [outsider]


def test_two_projects_do_not_preempt_each_other_in_turn(scenario):
    two_teams(scenario)
    borrow(scenario, 1, array="1-9")
    borrow(scenario, 1, array="1-9", project="vision")
    scenario.pass_time(3600)
    assert preempted(scenario) == [1, 1]
    assert sorted(scenario.running) == ["1.1", "1.2", "2.1", "2.2"]


def test_the_room_is_kept_for_the_owner_while_its_victims_end(scenario):
    two_teams(scenario, more="preemption: {grace: 2m}")
    jobs = borrow(scenario, 1, 1, 1, 1)
    exchange = slow_victims(scenario)
    owner = scenario.submit(gpus=2, project="vision")
    assert [order.grace for order in scenario.hosts["node0"].orders] == [120, 120]
    why = scenario.state.why(owner, scenario.now)
    assert why.expected_start == scenario.now + 120
    assert "job 3 of speech, job 4 of speech are being preempted" in why.reasons[0].message
    assert scenario.state.hosts()[0].used.gpus == 4

    exchange()
    scenario.finish(jobs[3])
    exchange()
    scenario.submit(gpus=1, project="speech", preemptible=True, priority=1000)
    exchange()
    assert sorted(scenario.running) == ["1", "2", "3"]
    scenario.finish(jobs[2])
    exchange()
    assert sorted(scenario.running) == ["1", "2", str(owner)]


def test_a_restart_during_the_grace_time_takes_no_further_victim(scenario):
    two_teams(scenario, hosts=2, gpus=2)
    borrow(scenario, 1, 1, hosts=("node0",))
    borrow(scenario, 1, 1)
    exchange = slow_victims(scenario)
    owner = scenario.submit(gpus=1, project="vision")
    exchange()
    scenario.restart()
    for name in scenario.hosts:
        scenario.connect(name)
        exchange()
    assert [len(host.stopping) for host in scenario.hosts.values()] == [0, 1]
    scenario.finish(4)
    exchange()
    assert str(owner) in scenario.running


def test_a_cancelled_owner_gives_its_claim_up(scenario):
    two_teams(scenario)
    jobs = borrow(scenario, 1, 1, 1, 1)
    exchange = slow_victims(scenario)
    scenario.control("cancel", scenario.submit(gpus=1, project="vision"))
    exchange()
    scenario.finish(jobs[3])
    exchange()
    assert scenario.states(*jobs) == ["running"] * 4


def test_a_victim_that_requeues_itself_when_warned_counts_as_preempted(scenario):
    two_teams(scenario)
    (victim,) = borrow(scenario, 4)
    exchange = slow_victims(scenario)
    scenario.submit(gpus=1, project="vision")
    scenario.control("requeue", victim)
    exchange()
    scenario.finish(victim)
    exchange()
    assert (preempted(scenario), scenario.states(victim)) == ([victim], ["pending"])


def test_a_victim_that_never_ends_is_not_waited_for(scenario):
    two_teams(scenario)
    borrow(scenario, 1, 1, 1, 1)
    exchange = slow_victims(scenario)
    owner = scenario.submit(gpus=1, project="vision")
    exchange()
    scenario.pass_time(scenario.state.next_deadline - scenario.now)
    exchange()
    scenario.finish(3)
    exchange()
    assert str(owner) in scenario.running


def test_a_guarantee_outranks_the_reservation_of_a_wide_job(scenario):
    two_teams(scenario)
    scenario.submit(gpus=2, project="speech", time=3600)
    scenario.submit(gpus=4, project="speech", preemptible=True, priority=1000)
    assert scenario.states(scenario.submit(gpus=1, project="vision")) == ["running"]
    assert scenario.states(scenario.submit(gpus=1, project="vision", now=True)) == ["running"]


def test_small_jobs_do_not_keep_their_projects_wide_job_waiting_for_ever(scenario):
    two_teams(scenario, more="order: {max_starve: 1h}")
    scenario.submit(gpus=2, project="speech")
    first = scenario.submit(gpus=1, project="vision")
    wide = scenario.submit(gpus=2, project="vision")
    scenario.pass_time(3601)
    late = scenario.submit(gpus=1, project="vision")
    scenario.finish(first)
    assert scenario.states(wide, late) == ["running", "pending"]


def test_borrowers_of_cpus_and_memory_make_room_for_a_guaranteed_gpu(scenario):
    two_teams(scenario)
    (cpus,) = borrow(scenario, 0, cpus=15, project=None)
    (greedy,) = borrow(scenario, 0, project=None)
    live = LiveUsage(greedy, 1.0, Usage(), CurrentUsage(rss=60 * GIB))
    scenario.set_load("node0", tasks=[live])
    owner = scenario.submit(gpus=1, cpus=4, memory=32 * GIB, project="vision")
    assert (sorted(preempted(scenario)), scenario.states(owner)) == ([cpus, greedy], ["running"])


def test_two_projects_cannot_both_keep_the_cpus_that_are_guaranteed_to_nobody(scenario):
    scenario.configure("""
        shares:
          tree:
            vision: {guarantee: {gpus: 1, cpus: 8}}
            speech: {guarantee: {gpus: 1}}
            robots: {guarantee: {gpus: 1}}
            audio: {guarantee: {gpus: 1}}
    """)
    scenario.add_host(cpus=16, gpus="0123")
    jobs = [borrow(scenario, 1, cpus=8, project=each)[0] for each in ("speech", "robots", "audio")]
    assert preempted(scenario) == []
    owner = scenario.submit(gpus=1, cpus=8, project="vision", preemptible=True)
    scenario.pass_time(3600)
    assert (preempted(scenario), scenario.running) == ([jobs[1]], [str(jobs[0]), str(owner)])


def test_a_guarantee_of_one_gpu_type_holds_on_a_host_with_several(scenario):
    scenario.configure("shares: {tree: {vision: {guarantee: {gpus/a100: 2}}, speech: {}}}")
    scenario.add_host(cpus=8, gpus={"0": "NVIDIA A100", "1": "NVIDIA A100", "2": "Tesla T4"})
    firm, waiting = (scenario.submit(gpus=1, project="speech") for _ in range(2))
    (borrower,) = borrow(scenario, 2)
    assert scenario.states(firm, waiting, borrower) == ["running", "pending", "running"]
    assert "may borrow from vision" in scenario.why(waiting)["guarantee"]
    scenario.restart()
    scenario.connect()
    assert row(scenario, "speech").used["gpus/a100"] == 2
    assert row(scenario, "vision").lent == {"gpus": 2, "gpus/a100": 2}
    scenario.submit(gpus=1, gpu_type="t4", project="vision", preemptible=True)
    assert preempted(scenario) == []
    scenario.submit(gpus=1, project="vision")
    assert preempted(scenario) == [borrower]


def test_a_guaranteed_licence_is_taken_back_on_any_host(scenario):
    licence = "resources: {solver: {consumable: true, cluster: 2}}"
    two_teams(scenario, hosts=2, vision="{solver: 1}", speech="{}", more=licence)
    jobs = borrow(scenario, 0, 0, wants={"solver": 1}, hosts=("node0",))
    assert row(scenario, "speech").used["solver"] == 2
    owner = scenario.submit(project="vision", wants={"solver": 1}, hosts=("node1",))
    assert (preempted(scenario), scenario.states(owner)) == (jobs[1:], ["running"])


def test_a_child_takes_its_guarantee_back_from_a_sibling_under_their_parents_limit(scenario):
    scenario.configure("""
        shares:
          tree:
            lab:
              guarantee: {gpus: 3}
              limit: {gpus: 3}
              children: {vision: {guarantee: {gpus: 2}}, speech: {}}
    """)
    scenario.add_host(cpus=8, gpus="012345")
    jobs = borrow(scenario, 1, 1, 1, 1)
    assert scenario.reason(jobs[3]).message == "needs 1 GPU; lab has a limit of 3 GPUs, and holds 3"
    assert row(scenario, "lab/vision").lent == {"gpus": 2}
    scenario.submit(gpus=2, project="vision")
    assert sorted(preempted(scenario)) == jobs[1:3]
    with pytest.raises(Refused, match="lab has a limit of 3 GPUs"):
        scenario.submit(gpus=4, project="speech")


@pytest.mark.parametrize("parent", ["guarantee: {gpus: 4, cpus: 8}", "limit: {gpus: 4}"])
def test_a_sibling_that_borrows_all_the_cpus_does_not_void_a_childs_guarantee(scenario, parent):
    scenario.configure(f"""
        shares:
          tree:
            office: {{guarantee: {{cpus: 2}}}}
            lab:
              {parent}
              children: {{vision: {{guarantee: {{gpus: 2}}}}, speech: {{guarantee: {{gpus: 2}}}}}}
    """)
    scenario.add_host(cpus=10, gpus="0123")
    jobs = borrow(scenario, 1, 1, 1, 1, cpus=2)
    owner = scenario.submit(gpus=2, cpus=4, project="vision")
    assert (sorted(preempted(scenario)), scenario.states(owner)) == (jobs[2:], ["running"])


def test_tasks_on_a_drained_host_take_nothing_from_the_other_hosts(scenario):
    two_teams(scenario, hosts=2, speech="{}")
    scenario.submit(gpus=4, project="speech", hosts=("node0",))
    scenario.operate("drain", "node0")
    jobs = [scenario.submit(gpus=1, project="speech") for _ in range(3)]
    assert scenario.states(*jobs) == ["running", "running", "pending"]


def test_an_advance_reservation_cannot_take_what_others_are_guaranteed(scenario):
    two_teams(scenario)
    with pytest.raises(Refused, match="no room"):
        scenario.reserve(0, 3600, gpus=3, project="speech")
    key = scenario.reserve(0, 3600, gpus=2, project="speech")
    assert scenario.states(scenario.submit(gpus=2, project="speech", reservation=key)) == [
        "running"
    ]


def test_why_names_who_holds_what_and_suggests_borrowing(scenario):
    two_teams(scenario)
    scenario.submit(gpus=2, project="speech")
    borrow(scenario, 1)
    job = scenario.submit(gpus=1, project="speech")
    why = scenario.why(job)
    assert why["guarantee"].endswith("only a --preemptible job may borrow from vision")
    assert why["holders"] == (
        "speech holds 3 GPUs (2 guaranteed, 1 borrowed); vision holds 0 GPUs (2 guaranteed, 1 lent)"
    )
    assert why["suggestion"] == "with --preemptible it would start now on node0"
    scenario.alter(job, request={"preemptible": True})
    assert scenario.states(job) == ["running"]


def test_a_submitter_is_told_of_a_wait_that_no_other_jobs_end_shortens(scenario):
    scenario.add_host(cpus=4, gpus="01")
    (note,) = scenario.command(scenario.job(preemptible=True)).notes
    assert "no project has a guarantee" in note
    scenario.configure("shares: {tree: {vision: {guarantee: {gpus: 2}}}}")
    (note,) = scenario.command(scenario.job(gpus=1)).notes
    assert note.startswith("the job will wait: needs 1 GPU, but can have 0 without borrowing")


def test_why_promises_no_preemption_to_a_job_that_could_not_have_one(scenario):
    scenario.configure("""
        shares: {tree: {vision: {guarantee: {gpus: 1}}, speech: {guarantee: {gpus: 3}}}}
        quotas: [{users: [bob], limit: {gpus: 1}}]
    """)
    scenario.add_host(cpus=8, gpus="0123", gpu_memory=dict.fromkeys("0123", 40 * GIB))
    beyond = scenario.submit(gpu_memory=30 * GIB, project="vision", array="1-2")
    at_quota = scenario.submit(gpus=1, project="speech", user="bob", array="1-2")
    assert "within_guarantee" not in scenario.why(beyond) | scenario.why(at_quota)
    outsider = scenario.submit(gpu_memory=30 * GIB)
    assert scenario.reason(outsider).message.startswith("needs a part of a GPU, but can have 0")
