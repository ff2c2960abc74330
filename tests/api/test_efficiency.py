import asyncio
from types import SimpleNamespace

from rota.api.queries.efficiency import job_rows, job_tallies
from rota.api.queries.jobs import RunningTasks
from rota.cli.output.accounting import idle_gpu_table
from rota.model.cluster.usage import CurrentUsage, IdleGpu, LiveUsage, Usage
from rota.model.views.listings import Scope, Selection
from rota.policies.runtime.efficiency import Thresholds


def test_a_gpu_that_has_long_been_idle_is_listed_though_its_job_is_busy_on_average(scenario):
    host = scenario.add_host(gpus="0123")
    scenario.submit(gpus=4)
    (attempt,) = host.running
    usage = Usage(user_cpu=1000, gpu_busy_seconds=3600, gpu_watched_seconds=4000)
    idle = IdleGpu("node", "2", 700, 1 << 30, 300), IdleGpu("node", "3", 990, 0, 10)
    host.report_load(tasks=[LiveUsage(attempt, 1000, usage, CurrentUsage(), idle_gpus=idle)])
    scenario.deliver()

    async def read(query, *arguments):
        return query(scenario.store._database, *arguments)

    async def ask_scheduler(_, jobs):
        return [], RunningTasks(scenario.state.running(jobs))

    queries = SimpleNamespace(store=SimpleNamespace(read=read), ask_scheduler=ask_scheduler)
    uses = asyncio.run(job_tallies(queries, Selection(), Scope()))
    (row,) = job_rows(uses, Thresholds())
    assert (row["flags"], row["suggestion"]) == (["gpu_idle"], None)
    listed = [line.split() for line in idle_gpu_table([row]).splitlines()[1:]]
    assert listed == [["node", "2", "1", "ada", "5m", "1G"]]
    assert job_rows(uses, Thresholds(below=0))[0]["flags"] == []
