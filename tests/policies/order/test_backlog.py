import random

import pytest
from msgspec.structs import replace

from rota.config.site_file import read_settings
from rota.model.jobs.job import Job, JobSpec, Progress
from rota.model.jobs.request import ResourceRequest, Resources
from rota.model.jobs.states import State
from rota.model.jobs.task_state_map import TaskStateMap
from rota.policies.order.backlog import Backlog
from tests.support import soak

REQUESTS = [
    ResourceRequest(Resources(cpus), queue=queue) for cpus, queue in ((1, "a"), (2, "a"), (2, "b"))
]
CONFIGS = [
    "",
    "caps: {running_per_user: 2}",
    "shares: {tree: {p: {shares: 3, children: {default: }}, q: {children: {u: {user: true}}}}}",
    "{order: {weights: {}}, shares: {rule: gridengine}, users: {u: {override_tickets: 50}}}",
    "{order: {policy: round_robin, sort_by: [low_priority_first, fair_share]}, queues: {a: , b: }}",
]


@pytest.mark.parametrize("config", CONFIGS)
@soak.seeds(2, full=6)
def test_a_walk_gives_the_order_of_a_full_sort(seed, config):
    chance = random.Random(seed)
    backlog, jobs = Backlog(read_settings(config.encode(), "config"), lambda spec: spec.request), []
    for job_id in range(1, 300):
        roll, was_start = chance.random(), False
        changes = {"request": chance.choice(REQUESTS), "priority": chance.randint(-1, 0)}
        changes["project"] = chance.choice(["p", "q", None])
        if roll < 0.35 or not jobs:
            spec = JobSpec(chance.choice("uvw"), "job", b"", **changes)
            jobs.append(Job(job_id, spec, Progress(0), TaskStateMap.new(1, State.PENDING)))
            backlog.update(jobs[-1])
        elif roll < 0.85:
            job = chance.choice(jobs)
            job.tasks.move(0, 1, State.RUNNING if job.ready else State.SUCCEEDED)
            backlog.update(job)
            if job.ended:
                jobs.remove(job)
            else:
                backlog.note_start(job, job.spec.request.resources, 1, 0)
                was_start = True
        elif roll < 0.95:
            backlog.set_spec(job := chance.choice(jobs), replace(job.spec, **changes))
        else:
            backlog.set_usage({(user, "p"): float(chance.randint(0, 3)) for user in "uvw"})

        if not was_start:  # the lines must follow a start by themselves
            backlog.rerank_if_due(100, 5.0 * job_id)
        unwanted = chance.choice(REQUESTS)
        rivals = [job for job in jobs if job.spec.request != unwanted and job.ready]
        rivals = [job for job in rivals if not backlog.is_capped(job.spec.user)]
        walk, walked = backlog.walk(), []
        walk.wanted.discard(unwanted)
        while found := walk.next():
            walked.append(found[0])
            walk.skip()
        assert walked == sorted(rivals, key=backlog.ranking.rank)
