"""The presets against their textbook definitions, worked out here second by second."""

import random

import pytest

from rota.config.site_file import read_settings
from rota.simulator.replay import replay
from rota.simulator.schedule_metrics import measure
from rota.simulator.workload import TraceJob, Workload, single_host

SIZE = 8


def random_jobs(seed, count=80):
    chance, jobs, now = random.Random(seed), [], 0
    for number in range(count):
        now += chance.choice([0, 1, 3, 9])
        limit = chance.randint(1, 30)
        run = chance.choice([limit, chance.randint(1, limit)])
        jobs.append(
            TraceJob((number, -1), now, run, chance.randint(1, SIZE), limit, chance.choice("uvw"))
        )
    return jobs


def simulate(jobs, config):
    return replay(Workload(single_host(SIZE), jobs), read_settings(config.encode(), "config"))


def textbook(jobs, policy):
    starts, promised = {}, {}

    def earliest(index, now, others):
        def free(second):
            return SIZE - sum(
                jobs[k].cpus for k, at in others.items() if at <= second < at + jobs[k].limit
            )

        job = jobs[index]
        return next(
            t for t in range(now, 9999) if all(free(s) >= job.cpus for s in range(t, t + job.limit))
        )

    now = -1
    while len(starts) < len(jobs):
        now += 1
        waiting = [k for k, job in enumerate(jobs) if job.submit <= now and k not in starts]
        running = {k: at for k, at in starts.items() if at + jobs[k].run > now}
        ended_early = any(at + jobs[k].run == now < at + jobs[k].limit for k, at in starts.items())
        promised = promised if policy == "conservative" else {}
        for index in waiting:
            if index not in promised or ended_early:
                promised.pop(index, None)
                promised[index] = earliest(index, now, running | promised)
            if promised[index] == now:
                starts[index] = running[index] = promised.pop(index)
            elif policy == "fcfs":
                break
            elif policy == "easy" and len(promised) > 1:
                del promised[index]
    return [starts[index] for index in range(len(jobs))]


@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative"])
@pytest.mark.parametrize("seed", range(4))
def test_each_preset_starts_every_job_when_its_definition_does(policy, seed):
    jobs = random_jobs(seed, 40)
    assert [each.start for each in simulate(jobs, f"preset: {policy}").placed] == textbook(
        jobs, policy
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_predictive_order_never_sees_a_run_time_early(seed):
    jobs = random_jobs(seed)
    before = simulate(jobs, "preset: predictive").placed
    changed = max(before[20:40], key=lambda each: each.job.run)
    changed.job.run -= 1
    after = simulate(jobs, "preset: predictive").placed
    for old, new in zip(before, after, strict=True):
        assert min(old.start, new.start) >= changed.end - 1 or old.start == new.start


def test_fair_share_and_preemption_work_as_they_do_live():
    jobs = [TraceJob((n, -1), 0, 100, 1, 200, "u", "a" if n < 200 else "b") for n in range(400)]
    placed = simulate(jobs, "shares: {tree: {a: {shares: 3}, b: {shares: 1}}}").placed
    early = [each.job.project for each in placed if each.start < 2000]
    assert early.count("a") / len(early) == pytest.approx(0.75, abs=0.02)

    jobs = [
        TraceJob((1, -1), 0, 100, 8, None, "u"),
        TraceJob((2, -1), 10, 50, 1, None, "u", queue="top"),
    ]
    for action, end in (("suspend", 150), ("requeue", 160)):
        config = f"queues: {{all.q: , top: {{subordinates: [{{queue: all.q, action: {action}}}]}}}}"
        assert [each.end for each in simulate(jobs, config).placed] == [end, 60]


def test_jobs_that_the_settings_refuse_or_never_start_are_counted():
    jobs = [TraceJob((n, -1), 0, 5, 1, limit, "u") for n, limit in enumerate((10, 7200))]
    config = "{queues: {all.q: {max_time: 1h, calendar: shut}}, calendars: {shut: {week: mon-sun}}}"
    schedule = simulate(jobs, config)
    assert schedule.unplaced == {
        'refused: the queue "all.q" allows at most --time 1h': 1,
        "never started": 1,
    }
    assert measure(schedule.placed, SIZE)["mean_wait"] is None


def test_the_measures_are_those_of_the_literature():
    jobs = [TraceJob((1, -1), 0, 100, 8, 100, "u"), TraceJob((2, -1), 20, 5, 4, 9, "u")]
    assert measure(simulate(jobs, "preset: fcfs").placed, SIZE) == {
        "jobs": 2,
        "mean_wait": 40,
        "p99_wait": 80,
        "max_wait": 80,
        "mean_bounded_slowdown": (1 + 85 / 10) / 2,
        "utilization": 820 / (8 * 105),
    }


@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative", "predictive"])
@pytest.mark.parametrize("seed", range(3))
def test_jobs_with_no_time_limit_all_run_and_leave_no_idle_machine(policy, seed):
    jobs = random_jobs(seed, 40)
    for job in jobs:
        job.limit = None
    placed = simulate(jobs, f"preset: {policy}").placed
    assert len(placed) == len(jobs)
    for each in placed:
        assert each.start == each.job.submit or any(
            other.start < each.start <= other.end for other in placed
        )


def test_fair_share_by_cpu_time_takes_jobs_to_be_busy():
    jobs = [TraceJob((n, -1), 0, 100, 1, 200, "u", "a" if n < 200 else "b") for n in range(400)]
    tree = "tree: {a: {shares: 3}, b: {shares: 1}}"
    by_slots = simulate(jobs, f"shares: {{{tree}, usage: {{slots: 1}}}}").placed
    by_cpu = simulate(jobs, f"shares: {{{tree}, usage: {{slots: 0, cpu: 1}}}}").placed
    assert [each.start for each in by_cpu] == [each.start for each in by_slots]
