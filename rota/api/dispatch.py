"""What a gateway answers to each request."""

import asyncio
import time
from typing import Any

from msgspec.structs import asdict, replace

from rota.actors import registry
from rota.actors.calls import PATIENCE, Peers
from rota.actors.registry import SCHEDULER
from rota.api import job_builder
from rota.api.handlers import tasks
from rota.api.queries import efficiency, status
from rota.api.queries import why as explaining
from rota.api.queries.dashboard import Panorama
from rota.api.queries.jobs import Inspector
from rota.api.queries.store_reader import Library
from rota.api.rate_limits import Rations
from rota.api.staging.worker_pool import Porters
from rota.api.visibility import Discretion
from rota.config.site_file import present, read_settings
from rota.model.cluster.hosts import HostView
from rota.model.errors import Invalid, Refused, Unreachable
from rota.model.jobs.job import Target
from rota.model.jobs.states import LABELS, labelled
from rota.model.messages.events import (
    Action,
    Answer,
    Close,
    Command,
    Configure,
    Control,
    Operate,
    ResetUsage,
    Submit,
    Unreserve,
)
from rota.model.users import Caller
from rota.model.views.listings import Overview, Selection
from rota.policies.runtime.efficiency import Thresholds
from rota.protocol import framing, requests
from rota.protocol.deployment import Charter
from rota.protocol.output_excerpt import Excerpt
from rota.store import row_decoding
from rota.store.queries import accounting, job_details, job_list, task_list, totals

_CONFIRM_TIMEOUT = 10.0
# Their cost grows with the store, so each user has only a few under way.
_LISTINGS = (
    requests.JobsRequest,
    requests.ScriptsRequest,
    requests.TasksRequest,
    requests.TaskRowsRequest,
    requests.StartedRequest,
    requests.UsageRequest,
    requests.HistoryRequest,
    requests.EfficiencyRequest,
    requests.PanoramaRequest,
)


class Desk:
    def __init__(
        self,
        charter: Charter,
        host: str,
        peers: Peers,
        library: Library,
        porters: Porters,
        rations: Rations,
    ) -> None:
        self._charter = charter
        self._host = host
        self._head = registry.gateway_name(charter.head)
        self._peers = peers
        self._library = library
        self._porters = porters
        self._rations = rations
        self._inspector = Inspector(peers, library)
        self.panorama = Panorama(peers, library, self._inspector)

    async def answer(
        self, request: requests.DeskRequest, payload: bytes, caller: Caller, discretion: Discretion
    ) -> object:
        if not isinstance(request, _LISTINGS):
            return await self._answer(request, payload, caller, discretion)
        async with self._rations.turn(caller.user):
            return await self._answer(request, payload, caller, discretion)

    async def _answer(
        self, request: requests.DeskRequest, payload: bytes, caller: Caller, discretion: Discretion
    ) -> object:
        user = caller.user
        match request:
            case requests.SubmitRequest(dry_run=True):
                command = job_builder.submission(request, payload, caller, self._host)
                why, notes = await self._peers.call(SCHEDULER, "try_out", command)
                return {"id": None, "state": None, **asdict(why), "notes": notes}
            case requests.SubmitRequest():
                command = self._submission(request, payload, caller)
                return await self._command(request.token, command)
            case requests.SubmitManyRequest():
                return await self._submit_many(request, payload, caller)
            case requests.ControlRequest():
                targets = await self._targets(request.select.selection(user), user, discretion)
                states = labelled(request.select.states or LABELS)
                are_named = request.select.ids is not None
                return await self._command(
                    request.token, Control(caller, Action(request.op), targets, states, are_named)
                )
            case requests.AlterRequest():
                targets = await self._targets(request.select.selection(user), user, discretion)
                change = job_builder.alteration(request, targets, caller)
                if request.launch or request.dependencies or request.interpreter:
                    if len(targets) != 1:
                        raise Invalid("a launch or dependencies are changed for one job at a time")
                    job = await self._library.read(row_decoding.read_submitted, targets[0].job)
                    await discretion.require_owner(targets[0].job, job[0].user)
                    job_builder.add_relaunch(change, request, *job)
                    if request.interpreter:
                        job_builder.add_script(change, request.interpreter, payload, job[1])
                return await self._command(request.token, change)
            case requests.ApplyRequest():
                return await self._apply(request, payload, caller, discretion)
            case requests.CloseRequest():
                if not caller.started_cluster:
                    raise Refused(f"only {self._charter.starter} may stop this cluster")
                only = self._host if request.only_here else None
                return await self._command(request.token, Close(request.kill, only))
            case requests.OperateRequest():
                operation = Operate(
                    caller, request.kind, request.is_on, request.patterns, request.reason
                )
                return await self._command(request.token, operation)
            case requests.ReserveRequest():
                return await self._command(request.token, job_builder.reservation(request, caller))
            case requests.UnreserveRequest():
                return await self._command(request.token, Unreserve(caller, request.ids))
            case requests.TasksRequest():
                found = await tasks.task_listing(self._library, self._peers, request)
                return found | {"jobs": await discretion.listed(found["jobs"])}
            case requests.CopyRequest():
                return await self._command(
                    request.token,
                    await tasks.copy_of(self._library, request, caller, discretion),
                )
            case requests.SuitableRequest():
                queues = ",".join((await self._peers.call(SCHEDULER, "vocabulary"))["queues"])
                return await self._peers.call(
                    SCHEDULER, "suitable", job_builder.probes(request, caller, queues)
                )
            case requests.WhyRequest():
                return await self._inspector.why(request.id, discretion)
            case requests.ViewRequest(op="queues"):
                return explaining.queue_fields(*await self._peers.call(SCHEDULER, "queues"))
            case requests.ViewRequest():
                return await self._peers.call(SCHEDULER, request.op)
            case requests.JobsRequest():
                return await discretion.viewed(
                    await self._inspector.jobs(request.select.selection(user))
                )
            case requests.ScriptsRequest():
                selection = request.select.selection(user)
                scripts = await self._library.read(job_details.scripts, selection, user)
                for each in scripts:
                    each["jobs"] = {k: job_builder.options_of(v) for k, v in each["jobs"].items()}
                return scripts
            case requests.ShowRequest():
                return await discretion.shown(await self._inspector.show(request.id))
            case requests.TaskRowsRequest():
                owner, page, skip = await self._library.read(
                    task_list.page, request.id, request.states, request.skip, request.most
                )
                return {"rows": await discretion.of_tasks(owner, page), "skip": skip}
            case requests.PanoramaRequest():
                return await self.panorama.answer(request, discretion)
            case requests.CurveRequest():
                return await self._inspector.curve(request.id)
            case requests.EventsRequest():
                return await self._peers.call(
                    SCHEDULER, "events", request.place, request.follow, patience=2 * PATIENCE
                )
            case requests.LatestRequest():
                latest = Selection(await self._library.read(totals.latest_jobs, user))
                return (await self._library.read(job_list.list_jobs, latest, time.time())).jobs
            case requests.TokenRequest():
                if request.user not in (None, user) and not (
                    request.revoke and await discretion.is_operator()
                ):
                    raise Refused(
                        "only an operator may revoke another's token, and nobody may see it"
                    )
                return await self._peers.call(
                    self._head, "token", request.user or user, request.revoke
                )
            case requests.StartedRequest():
                return await self._library.read(job_list.started_tasks, request.id)
            case requests.WaitRequest():
                return await self._wait(request.ids, request.timeout, discretion)
            case requests.UsageRequest():
                samples = await self._peers.call(SCHEDULER, "samples")
                scope = request.only.scope
                return await self._library.read(accounting.usage, request.by, scope, samples)
            case requests.HistoryRequest():
                return await discretion.listed(
                    await self._library.read(
                        accounting.history, request.since, request.after, request.job
                    )
                )
            case requests.EfficiencyRequest():
                selection = replace(request.select.selection(user), ended_too=True)
                thresholds = Thresholds(request.below, request.above)
                return await efficiency.efficiency(
                    self._library,
                    self._inspector,
                    selection,
                    request.by,
                    thresholds,
                    request.only.scope,
                )
            case requests.ChargeRequest():
                await self._inspector.charge(request.id, discretion, request.pid, request.cpus)
                return None
            case requests.SharesRequest():
                return await self._peers.call(SCHEDULER, "shares")
            case requests.ResetRequest():
                await self._peers.call(SCHEDULER, "shares")  # so that it knows every account
                return await self._command(
                    request.token, ResetUsage(caller, "/" + request.path.strip("/"))
                )
            case requests.StatusRequest():
                return await status.status(self._charter, self._host, self._peers)
            case requests.HostsRequest():
                return [_host_fields(host) for host in (await self._overview()).hosts]
            case requests.SettingsRequest():
                return present((await self._overview()).settings)

    async def output(
        self, request: requests.OutputRequest, discretion: Discretion
    ) -> tuple[dict[str, object], bytes]:
        """The store says which file it is, so a request can name no other."""
        owner, host, path = await self._library.read(job_details.output, request.id, request.stream)
        await discretion.require_owner(request.id, owner)
        found: Excerpt | str = "the task has not started"
        if host is not None:
            gateway, what = registry.gateway_name(host), (request.position, request.since)
            try:
                await self._peers.find(gateway)
                found = await self._peers.call(gateway, "excerpt", owner, path, *what)
            except (Unreachable, registry.NoAnswer):
                found = "the host does not answer"
        if isinstance(found, str):
            return {"problem": f"cannot read {path} on {host or 'its host'}: {found}"}, b""
        return {"position": found[1]}, found[0]

    def _submission(
        self, request: requests.SubmitRequest, payload: bytes, caller: Caller
    ) -> Submit:
        key = self._porters.public_key(caller.user) if request.options.encrypt else b""
        return job_builder.submission(request, payload, caller, self._host, key)

    async def _submit_many(
        self, request: requests.SubmitManyRequest, payload: bytes, caller: Caller
    ) -> dict[str, object]:
        submissions = {
            f"{request.token}/{job.token}": self._submission(job, own, caller)
            for job, own in zip(request.jobs, request.payloads(payload), strict=True)
        }
        answers, refusal = await self._peers.call(SCHEDULER, "submit_many", submissions)
        taken = [{"id": str(answer.job), "notes": answer.notes} for answer in answers]
        return {"taken": taken, "refusal": refusal and framing.failure(refusal)}

    async def _apply(
        self, request: requests.ApplyRequest, content: bytes, caller: Caller, discretion: Discretion
    ) -> dict[str, object]:
        if not await discretion.is_operator():  # before the file is read, which can load plug-ins
            raise Refused(f"only an operator may change the settings, and {caller.user} is not one")
        settings = await asyncio.to_thread(read_settings, content, request.file)
        answer = await self._command(request.token, Configure(caller, settings))
        problems = await self._peers.call(self._head, "reconfigure")
        return answer | {"notes": [*answer["notes"], *self._charter.unheeded(settings), *problems]}

    async def _overview(self) -> Overview:
        overview: Overview = await self._peers.call(SCHEDULER, "overview")
        return overview

    async def _command(self, token: str, command: Command) -> dict[str, Any]:
        answer: Answer = await self._peers.call(SCHEDULER, "command", token, command)
        problems = []
        if answer.awaiting:
            silent = await self._peers.call(SCHEDULER, "confirm", answer.awaiting, _CONFIRM_TIMEOUT)
            problems = [
                f"host {host} does not answer; its tasks get the order when it is back"
                for host in silent
            ]
        return {
            "id": answer.job and str(answer.job),
            "changed": answer.changed,
            "unaffected": answer.unaffected,
            "left_out": answer.left_out,
            "problems": problems,
            "notes": answer.notes,
        }

    async def _targets(
        self, selection: Selection, user: str, discretion: Discretion
    ) -> list[Target]:
        """Unless it names jobs or users, only an operator's selection reaches other people's."""
        if selection.targets is None and not selection.users and not await discretion.is_operator():
            selection = replace(selection, users=[user])
        if selection.targets is not None and selection == Selection(selection.targets):
            return selection.targets
        return await self._library.read(job_list.select, selection)

    async def _wait(
        self, targets: list[Target], timeout: float, discretion: Discretion
    ) -> dict[str, object]:
        patience = timeout + PATIENCE
        settled = await self._peers.call(SCHEDULER, "wait", targets, timeout, patience=patience)
        found = await self._library.read(job_list.list_jobs, Selection(targets), time.time())
        return {"settled": settled, "jobs": await discretion.viewed(found.jobs)}


def _host_fields(host: HostView) -> dict[str, object]:
    return {
        "name": host.info.name,
        "state": host.state,
        "reason": host.reason,
        "address": host.info.address,
        "arch": host.info.arch,
        "running": host.running,
        "cpus": host.info.cpus,
        "cpus_used": host.used.cpus,
        "memory": host.info.memory,
        "memory_used": host.used.memory,
        "gpus": len(host.info.gpus),
        "gpus_used": host.used.gpus,
        "gpu_types": host.info.gpus,
        "cpus_leased": host.info.cpus if host.leased is None else host.leased.cpus,
        "gpus_leased": len(host.info.gpus) if host.leased is None else host.leased.gpus,
        "labels": host.info.labels,
        "capabilities": host.info.capabilities,
        "load": host.load,
    }
