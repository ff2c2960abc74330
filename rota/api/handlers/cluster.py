"""Handles the requests that describe the cluster: its hosts, queues, resources and settings."""

from functools import partial

from rota.api.context import Context
from rota.config.site_file import export_settings
from rota.model.cluster.hosts import HostView
from rota.model.jobs.job import JobSpec, with_changes
from rota.model.views.cluster import QueueView, QuotaView, ResourceView, SiteInfo
from rota.model.views.dashboard import DashboardView
from rota.model.views.explanations import CycleStats
from rota.protocol import replies, requests
from rota.protocol.options.job_fields import changes_for
from rota.state.explain import listings, site_info

# With so small a request, a queue's default limits do not keep a job out.
_SMALLEST_JOB = {"time": 1e-3, "cpu_time": 1e-3, "memory": 1}


@requests.Hosts.handler
async def hosts(request: requests.Hosts, context: Context) -> list[replies.HostRow]:
    return [_host_row(host) for host in (await context.scheduler.overview()).hosts]


@requests.Queues.handler
async def queues(request: requests.Queues, context: Context) -> list[QueueView]:
    return await context.scheduler.query(listings.queues)


@requests.Resources.handler
async def resources(request: requests.Resources, context: Context) -> list[ResourceView]:
    return await context.scheduler.query(listings.resources)


@requests.Quotas.handler
async def quotas(request: requests.Quotas, context: Context) -> list[QuotaView]:
    return await context.scheduler.query(listings.quotas)


@requests.Cycles.handler
async def cycles(request: requests.Cycles, context: Context) -> list[CycleStats]:
    return await context.scheduler.cycles()


@requests.Settings.handler
async def settings(request: requests.Settings, context: Context) -> replies.Settings:
    return replies.Settings(**export_settings((await context.scheduler.overview()).settings))


@requests.SiteInfo.handler
async def site_names(request: requests.SiteInfo, context: Context) -> SiteInfo:
    return await context.scheduler.query(site_info.site_info)


@requests.SuitableQueues.handler
async def suitable_queues(request: requests.SuitableQueues, context: Context) -> list[str]:
    all_queues = ",".join((await context.scheduler.query(site_info.site_info))["queues"])
    changes = changes_for({"queue": all_queues} | _SMALLEST_JOB | request.options)
    caller = context.caller
    owners = [JobSpec(user, "", b"") for user in request.users] or [
        JobSpec(caller.user, "", b"", unix_groups=caller.unix_groups)
    ]
    specs = [with_changes(spec, changes) for spec in owners]
    return await context.scheduler.query(partial(site_info.suitable_queue_instances, specs))


@requests.Dashboard.handler
async def dashboard(request: requests.Dashboard, context: Context) -> DashboardView:
    return await context.services.dashboard.answer(request, context.visibility)


def _host_row(host: HostView) -> replies.HostRow:
    info = host.info
    leased = info.resources if host.leased is None else host.leased
    return replies.HostRow(
        name=info.name,
        state=host.state,
        reason=host.reason,
        address=info.address,
        arch=info.arch,
        running=host.running,
        cpus=info.cpus,
        cpus_used=host.used.cpus,
        memory=info.memory,
        memory_used=host.used.memory,
        gpus=len(info.gpus),
        gpus_used=host.used.gpus,
        gpu_types=info.gpus,
        cpus_leased=leased.slots,
        gpus_leased=leased.gpus,
        labels=info.labels,
        capabilities=info.capabilities,
        load=host.load,
    )
