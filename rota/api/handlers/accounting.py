"""Handles the requests about usage, efficiency and fair share."""

import asyncio
from functools import partial

from msgspec.structs import replace

from rota.api.audit import record_action
from rota.api.context import Context
from rota.api.queries.efficiency import add_advice, efficiency_report, job_tallies
from rota.model.messages.events import ResetUsage
from rota.model.priority import ShareRow
from rota.model.views.accounting import AccountView, HistoryRow, UsageRow
from rota.model.views.past_workload import PastWorkload
from rota.policies.runtime.efficiency import Thresholds
from rota.protocol import replies, requests
from rota.state.explain import accounts
from rota.store import row_decoding
from rota.store.queries import accounting, past_workload


@requests.Usage.handler
async def usage(request: requests.Usage, context: Context) -> list[UsageRow]:
    samples = await context.scheduler.samples()
    scope = request.only.scope
    return await context.store.read(accounting.usage, request.by, scope, samples, request.days)


@requests.FirstUsage.handler
async def first_usage(request: requests.FirstUsage, context: Context) -> float | None:
    return await context.store.read(accounting.first_usage, request.only.scope)


@requests.History.handler
async def history(request: requests.History, context: Context) -> list[HistoryRow]:
    rows = await context.store.read(accounting.history, request.since, request.after, request.job)
    return await context.visibility.redact_history(rows)


@requests.PastWorkloadPage.handler
async def past_workload_page(request: requests.PastWorkloadPage, context: Context) -> PastWorkload:
    return await context.store.read(past_workload.page, request.since, request.after)


@requests.Efficiency.handler
async def efficiency(request: requests.Efficiency, context: Context) -> replies.EfficiencyReport:
    selection = replace(request.select.selection(context.caller.user), ended_too=True)
    jobs = await job_tallies(context.services.jobs, selection, request.only.scope)
    thresholds = Thresholds(request.below, request.above)
    if request.by == "job":
        await add_advice(context.services.jobs, jobs, thresholds)
    return await asyncio.to_thread(efficiency_report, jobs, request.by, thresholds)


@requests.Charge.handler
async def charge(request: requests.Charge, context: Context) -> None:
    await context.services.jobs.charge(request.id, request.pid, request.cpus)
    if await context.store.read(row_decoding.read_owner, request.id.job) != context.caller.user:
        details = {"pid": request.pid} if request.pid else {"cpus": request.cpus}
        await record_action(context, "charge", details, jobs=[request.id], token=request.token)


@requests.Shares.handler
async def shares(request: requests.Shares, context: Context) -> list[ShareRow]:
    return await context.scheduler.shares()


@requests.Accounts.handler
async def list_accounts(request: requests.Accounts, context: Context) -> list[AccountView]:
    await context.scheduler.shares()  # This makes the scheduler learn of every account first.
    return await context.scheduler.query(partial(accounts.accounts, context.caller))


@requests.ResetUsage.handler
async def reset_usage(request: requests.ResetUsage, context: Context) -> replies.Change:
    await context.scheduler.shares()  # This makes the scheduler learn of every account first.
    command = ResetUsage(context.caller, "/" + request.path.strip("/"))
    return await context.apply(request.token, command)
