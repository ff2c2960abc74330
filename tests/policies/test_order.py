import random

import pytest
from msgspec.structs import replace

from rota.model.jobs import Job, JobSpec, Progress, Request, Resources
from rota.model.states import State
from rota.model.taskmap import TaskMap
from rota.policies.order import Backlog

REQUESTS = [Request(Resources(cpus)) for cpus in (1, 2)]
USERS = "abc"


@pytest.mark.parametrize("seed", range(30))
def test_the_head_is_always_the_job_that_a_full_sort_puts_first(seed):
    chance = random.Random(seed)
    backlog, ready, usage = Backlog(), [], dict.fromkeys(USERS, 0.0)
    for job_id in range(300):
        user, roll = chance.choice(USERS), chance.random()
        changes = {"request": chance.choice(REQUESTS), "priority": chance.randint(-1, 1)}
        if roll < 0.4 or not ready:
            spec = JobSpec(user, "job", b"", **changes)
            ready.append(Job(job_id, spec, Progress(0), TaskMap.new(1, State.PENDING)))
            backlog.add(ready[-1])
        elif roll < 0.7:
            backlog.discard(ready.pop(chance.randrange(len(ready))))
        elif roll < 0.8:
            backlog.discard(job := chance.choice(ready))
            job.spec = replace(job.spec, **changes)
            backlog.add(job)
        elif roll < 0.9:
            usage[user] += 1
            backlog.charge(user, 1)
        else:
            usage = {user: float(chance.randint(0, 3)) for user in USERS}
            backlog.set_usage(usage)

        request = chance.choice(REQUESTS)
        rivals = [job for job in ready if job.spec.request == request]
        rivals.sort(key=lambda job: (-job.spec.priority, usage[job.spec.user], job.id))
        assert backlog.head(request) is (rivals[0] if rivals else None)
