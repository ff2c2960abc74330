"""Guarantees, limits and budgets, judged only by what `rota simulate` writes."""

import random
from collections import Counter
from itertools import combinations, groupby
from typing import NamedTuple

import pytest

TWO_HOSTS = "host,cpus,gpus a,32,4 b,32,4"
COLUMNS = "job,submit,run,project,gpus,preemptible"
VISION = "shares: {tree: {vision: {guarantee: {gpus: 4}}, speech: }}\n"


def by_project(outcome, *fields):
    return {row["name"]: [row[each] for each in fields] for row in outcome.result["projects"]}


def test_the_youngest_borrower_runs_through_its_grace_time_and_then_again(simulate_tables):
    jobs = f"{COLUMNS} old,0,900,speech,4,1 young,10,900,speech,4,1 owner,100,200,vision,4,"
    outcome = simulate_tables(TWO_HOSTS, jobs, VISION + "preemption: {grace: 45s}")
    assert outcome.runs("old") == [(0, 900)]
    assert outcome.runs("young") == [(10, 145), (345, 1245)]
    assert outcome.runs("owner") == [(145, 345)]
    fields = "max_wait", "preemptions", "lost_gpu_seconds", "lost_slot_seconds", "gpu_seconds"
    assert by_project(outcome, *fields) == {
        "speech": [335, 1, 4 * 135, 135, 4 * (1800 + 135)],
        "vision": [45, 0, 0, 0, 4 * 200],
    }
    assert outcome.result["gpu_utilization"] == 4 * 2000 / (8 * 1245)


def test_a_borrower_that_finishes_within_its_grace_time_loses_nothing(simulate_tables):
    jobs = f"{COLUMNS} old,0,900,speech,4,1 young,10,100,speech,4,1 owner,100,200,vision,4,"
    outcome = simulate_tables(TWO_HOSTS, jobs, VISION)
    assert (outcome.runs("young"), outcome.runs("owner")) == ([(10, 110)], [(110, 310)])
    assert outcome.result["preemptions"] == 0


def test_a_job_on_two_hosts_is_preempted_whole(simulate_tables):
    jobs = f"{COLUMNS},hosts wide,0,900,speech,4,1,2 owner,100,200,vision,1,,"
    outcome = simulate_tables(TWO_HOSTS, jobs, VISION)
    assert [row["end"] for row in outcome.schedule] == ["130", "130", "1230", "1230", "330"]
    assert (outcome.result["preemptions"], outcome.result["lost_gpu_seconds"]) == (1, 8 * 130)


def test_only_preemptible_jobs_borrow_and_the_command_says_so(simulate_tables):
    jobs = f"{COLUMNS} 1,0,100,speech,4, 2,0,100,speech,4, 3,500,1,vision,1,"
    outcome = simulate_tables(TWO_HOSTS, jobs, VISION)
    assert outcome.runs("2") == [(100, 200)]
    assert "no job is preemptible" in outcome.notes
    outcome = simulate_tables(TWO_HOSTS, jobs, VISION, "--preemptible")
    assert outcome.runs("2") == [(0, 100)]
    assert "no job is preemptible" not in outcome.notes


def test_a_limit_holds_for_borrowers_too(simulate_tables):
    jobs = f"{COLUMNS} 1,0,100,speech,4,1 2,0,100,speech,2,1 3,0,100,speech,1,1"
    outcome = simulate_tables(TWO_HOSTS, jobs, "shares: {tree: {speech: {limit: {gpus: 6}}}}")
    assert [row["start"] for row in outcome.schedule] == ["0", "0", "100"]


def test_jobs_wait_for_the_next_period_when_a_budget_is_spent(simulate_tables):
    jobs = f"{COLUMNS} 1,0,3600,speech,4, 2,4000,60,speech,1, 3,4000,60,vision,1,"
    config = "shares: {tree: {speech: {budget: {gpu_hours: 4, per: week}}, vision: }}"
    outcome = simulate_tables(TWO_HOSTS, jobs, config)
    assert [row["start"] for row in outcome.schedule] == ["0", str(7 * 86400), "4000"]


GRACE, ROUNDING = 30, 1e-5
HOST_NAMES = "abc"
CPUS, MEMORY, GPUS = 16, 64, 4  # of each host
GUARANTEES = {"vision": 5, "speech": 3}
GUEST_LIMIT = 10


class Job(NamedTuple):
    job: str
    submit: int
    run: int
    project: str
    cpus: float
    memory: int
    gpus: float
    hosts: int
    preemptible: bool


class Attempt(NamedTuple):
    job: Job
    start: float
    end: float
    devices: dict[str, list[str]]  # by host


def random_jobs(chance):
    jobs, now = [], 0
    for number in range(50):
        now += chance.choice([0, 1, 20, 100, 300])
        project = chance.choice([*GUARANTEES, "guest", "guest"])
        size = chance.choice([0.5, 2, 6]), chance.choice([1, 8, 30])
        gpus = chance.choice([0.25, 0.5, 1, 1, 2, 2, 4])
        hosts = chance.choice([1, 1, 1, 2]) if gpus in (1, 2) else 1
        is_preemptible = chance.random() < (0.85 if project == "guest" else 0.4)
        run = chance.choice([15, 200, 900, 2000])
        jobs.append(Job(str(number), now, run, project, *size, gpus, hosts, is_preemptible))
    return jobs


def attempts_in(schedule, jobs):
    for (name, start, end), rows in groupby(schedule, lambda r: (r["job"], r["start"], r["end"])):
        devices = {row["host"]: row["gpus"].split() for row in rows}
        yield Attempt(jobs[int(name)], float(start), float(end), devices)


def gpus_held(attempts, project):
    return sum(each.job.gpus * each.job.hosts for each in attempts if each.job.project == project)


def free_on(host, attempts):
    """Returns the free CPUs, memory and part of each GPU."""
    there = [each for each in attempts if host in each.devices]
    used = Counter()
    for each in there:
        used.update(dict.fromkeys(each.devices[host], min(each.job.gpus, 1)))
    assert set(used) <= set(map(str, range(GPUS)))
    cpus, memory = sum(each.job.cpus for each in there), sum(each.job.memory for each in there)
    return CPUS - cpus, MEMORY - memory, [1 - used[str(device)] for device in range(GPUS)]


def fits(job, attempts):
    def has_room(cpus, memory, parts):
        gpus = sum(part >= min(job.gpus, 1) for part in parts)
        return cpus >= job.cpus and memory >= job.memory and gpus >= job.gpus

    return sum(has_room(*free_on(host, attempts)) for host in HOST_NAMES) >= job.hosts


def is_within_guarantee(job, attempts):
    total = gpus_held(attempts, job.project) + job.gpus * job.hosts
    return total <= GUARANTEES.get(job.project, 0)


def may_be_warned(attempt, now):
    return attempt.job.preemptible and attempt.end <= now + GRACE + ROUNDING


def lent_resources_make_room(job, running, now):
    """Tries all sets of victims, each of which would be beyond its guarantee once all are gone."""
    others = [each for each in running if each.job.preemptible and each.job.project != job.project]
    leaving = [each for each in others if may_be_warned(each, now)]
    for victims in (each for size in range(5) for each in combinations(others, size)):
        left = [each for each in running if each not in victims]
        staying = [each for each in left if each not in leaving]
        if not any(is_within_guarantee(each.job, staying) for each in victims) and fits(job, left):
            return True
    return False


def check_guarantees(jobs, attempts):
    """Returns how often a job was due to start although it found no free room."""
    due = 0
    for now in {moment for each in attempts for moment in (each.job.submit, each.start, each.end)}:
        running = [each for each in attempts if each.start <= now < each.end]
        staying = [each for each in running if not may_be_warned(each, now)]
        unfinished = {each.job for each in attempts if each.job.submit <= now < each.end}
        waiting = unfinished - {each.job for each in running}
        # If two jobs are within their guarantees, the room may be enough for only one of them.
        if len(owners := [job for job in waiting if is_within_guarantee(job, staying)]) != 1:
            continue
        (job,) = owners
        if is_within_guarantee(job, running) and lent_resources_make_room(job, running, now):
            start = min(each.start for each in attempts if each.job is job and each.start > now)
            assert start <= now + GRACE + ROUNDING, f"{job} was due at {now}"
            due += 1
    return due


def check_random_workload(simulate_tables, seed):
    chance = random.Random(seed)
    jobs = random_jobs(chance)
    hosts = "host,cpus,memory,gpus " + " ".join(f"{h},{CPUS},{MEMORY}G,{GPUS}" for h in HOST_NAMES)
    rows = [Job._fields, *(job._replace(memory=f"{job.memory}G") for job in jobs)]
    tree = {name: {"guarantee": {"gpus": gpus}} for name, gpus in GUARANTEES.items()}
    tree["guest"] = {"limit": {"gpus": GUEST_LIMIT}}
    config = {"shares": {"tree": tree}, "preemption": {"grace": f"{GRACE}s"}}
    config |= chance.choice(
        [{}, {}, *({"preset": each} for each in ("fcfs", "easy", "predictive"))]
    )
    table = " ".join(",".join(map(str, row)) for row in rows)
    outcome = simulate_tables(hosts, table, str(config))
    assert outcome.result["left_out"] == 0
    attempts = list(attempts_in(outcome.schedule, jobs))

    for now in {each.start for each in attempts}:
        running = [each for each in attempts if each.start <= now < each.end]
        for cpus, memory, parts in (free_on(host, running) for host in HOST_NAMES):
            assert min(cpus, memory, *parts) >= 0
        assert gpus_held(running, "guest") <= GUEST_LIMIT

    owners_starts = [each.start for each in attempts if each.job.project in GUARANTEES]
    for job in jobs:
        *preempted, last = (each for each in attempts if each.job is job)
        assert last.end - last.start == pytest.approx(job.run)
        assert job.preemptible or not preempted
        for each in (*preempted, last):
            assert [len(used) for used in each.devices.values()] == [max(job.gpus, 1)] * job.hosts
        for each in preempted:
            assert GRACE - ROUNDING <= each.end - each.start < job.run
            assert any(abs(start - each.end) <= GRACE + ROUNDING for start in owners_starts)
    assert outcome.result["preemptions"] == len(attempts) - len(jobs)
    return check_guarantees(jobs, attempts)


@pytest.mark.parametrize("first_seed", range(0, 15, 5))
def test_random_schedules_keep_the_promises_of_guarantees(simulate_tables, first_seed):
    seeds = range(first_seed, first_seed + 5)
    assert sum(check_random_workload(simulate_tables, seed) for seed in seeds) >= 5
