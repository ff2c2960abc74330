"""What a gateway answers to each request."""

import os
import time

from msgspec.structs import asdict, replace

from rota.actors import audit, explaining, health, translating
from rota.actors.directory import SCHEDULER
from rota.actors.inspection import Inspector
from rota.actors.library import Library
from rota.actors.peers import PATIENCE, Peers
from rota.config import commands, requests
from rota.config.site import present, read_settings
from rota.model.errors import Invalid
from rota.model.events import (
    Action,
    Answer,
    Close,
    Command,
    Configure,
    Control,
    Operate,
    ResetUsage,
    Unreserve,
)
from rota.model.hosts import HostView
from rota.model.jobs import Target
from rota.model.people import Caller
from rota.model.states import LABELS, labelled
from rota.model.views import Overview, Selection
from rota.policies.efficiency import Thresholds
from rota.protocol.home import Home
from rota.store import accounting, listing, tasks

_CONFIRM_TIMEOUT = 10.0


class Desk:
    def __init__(self, home: Home, head: str, peers: Peers, library: Library) -> None:
        self._home = home
        self._head = head
        self._peers = peers
        self._library = library
        self._inspector = Inspector(peers, library)

    async def answer(self, request: requests.DeskRequest, payload: bytes, caller: Caller) -> object:
        user = caller.user
        match request:
            case requests.SubmitRequest(dry_run=True):
                command = commands.submission(request, payload, caller)
                why, notes = await self._peers.call(SCHEDULER, "try_out", command)
                return {"id": None, "state": None, **asdict(why), "notes": notes}
            case requests.SubmitRequest():
                return await self._command(
                    request.token, commands.submission(request, payload, caller)
                )
            case requests.ControlRequest():
                targets = await self._targets(request.select.selection(user))
                states = labelled(request.select.states or LABELS)
                return await self._command(
                    request.token, Control(Action(request.op), targets, states)
                )
            case requests.AlterRequest():
                targets = await self._targets(request.select.selection(user))
                change = commands.alteration(request, targets, caller)
                if request.launch or request.dependencies:
                    if len(targets) != 1:
                        raise Invalid("a launch or dependencies are changed for one job at a time")
                    job = await self._library.read(tasks.submitted, targets[0].job)
                    commands.add_relaunch(change, request, *job)
                return await self._command(request.token, change)
            case requests.ApplyRequest():
                settings = read_settings(payload, request.file)
                return await self._command(request.token, Configure(settings))
            case requests.CloseRequest():
                return await self._command(request.token, Close(request.kill))
            case requests.OperateRequest():
                operation = Operate(
                    caller, request.kind, request.is_on, request.patterns, request.reason
                )
                return await self._command(request.token, operation)
            case requests.ReserveRequest():
                return await self._command(request.token, commands.reservation(request, caller))
            case requests.UnreserveRequest():
                return await self._command(request.token, Unreserve(caller, request.ids))
            case requests.TasksRequest():
                return await translating.task_listing(self._library, self._peers, request)
            case requests.CopyRequest():
                return await self._command(
                    request.token, await translating.copy_of(self._library, request, caller)
                )
            case requests.SuitableRequest():
                queues = ",".join((await self._peers.call(SCHEDULER, "vocabulary"))["queues"])
                return await self._peers.call(
                    SCHEDULER, "suitable", commands.probes(request, caller, queues)
                )
            case requests.WhyRequest():
                return await self._inspector.why(request.id)
            case requests.ViewRequest(op="queues"):
                return explaining.queue_fields(*await self._peers.call(SCHEDULER, "queues"))
            case requests.ViewRequest():
                return await self._peers.call(SCHEDULER, request.op)
            case requests.JobsRequest():
                return await self._inspector.jobs(request.select.selection(user))
            case requests.ShowRequest():
                return await self._inspector.show(request.id)
            case requests.StartedRequest():
                return await self._library.read(listing.started_tasks, request.id)
            case requests.WaitRequest():
                return await self._wait(request.ids, request.timeout)
            case requests.UsageRequest():
                return await self._library.read(accounting.usage, request.by)
            case requests.HistoryRequest():
                return await self._library.read(
                    accounting.history, request.since, request.after, request.job
                )
            case requests.EfficiencyRequest():
                selection = replace(request.select.selection(user), ended_too=True)
                thresholds = Thresholds(request.below, request.above)
                return await audit.efficiency(
                    self._library, self._inspector, selection, request.by, thresholds
                )
            case requests.ChargeRequest():
                await self._inspector.charge(request.id, os.getuid(), request.pid, request.cpus)
                return None
            case requests.SharesRequest():
                return await self._peers.call(SCHEDULER, "shares")
            case requests.ResetRequest():
                await self._peers.call(SCHEDULER, "shares")  # so that it knows every account
                return await self._command(
                    request.token, ResetUsage(caller, "/" + request.path.strip("/"))
                )
            case requests.StatusRequest():
                return await health.status(self._home, self._head, self._peers)
            case requests.HostsRequest():
                return [_host_fields(host) for host in (await self._overview()).hosts]
            case requests.SettingsRequest():
                return present((await self._overview()).settings)

    async def _overview(self) -> Overview:
        overview: Overview = await self._peers.call(SCHEDULER, "overview")
        return overview

    async def _command(self, token: str, command: Command) -> dict[str, object]:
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
            "problems": problems,
            "notes": answer.notes,
        }

    async def _targets(self, selection: Selection) -> list[Target]:
        if selection.targets is not None and selection == Selection(selection.targets):
            return selection.targets
        return await self._library.read(listing.select, selection)

    async def _wait(self, targets: list[Target], timeout: float) -> dict[str, object]:
        patience = timeout + PATIENCE
        settled = await self._peers.call(SCHEDULER, "wait", targets, timeout, patience=patience)
        found = await self._library.read(listing.list_jobs, Selection(targets), time.time())
        return {"settled": settled, "jobs": found.jobs}


def _host_fields(host: HostView) -> dict[str, object]:
    return {
        "name": host.info.name,
        "state": host.state,
        "reason": host.reason,
        "arch": host.info.arch,
        "running": host.running,
        "cpus": host.info.cpus,
        "cpus_used": host.used.cpus,
        "memory": host.info.memory,
        "memory_used": host.used.memory,
        "gpus": len(host.info.gpus),
        "gpus_used": host.used.gpus,
        "gpu_types": host.info.gpus,
        "load": host.load,
    }
