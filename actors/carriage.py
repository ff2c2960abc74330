"""Taking a job's parcels to the porter on its submitter's host."""

import os

from rota.actors import directory
from rota.actors.charter import Charter
from rota.actors.discretion import Discretion
from rota.actors.library import Library
from rota.actors.peers import Peers
from rota.actors.porters import Porters
from rota.config.requests import DeliverRequest
from rota.model.errors import Invalid, Refused
from rota.model.events import Delivered
from rota.model.ids import format_id
from rota.model.jobs import JobSpec, Target
from rota.model.launch import Launch
from rota.model.outputs import default_name, filled, output_path
from rota.model.people import Caller
from rota.model.reports import UNDELIVERED
from rota.model.staging import scheme_of, stays_inside
from rota.node.transfer import kept, parcels
from rota.node.transfer.parcels import Terms
from rota.store import details, rows

_PATIENCE = 150.0  # a commit waits for the disk


class Carriage:
    def __init__(
        self, charter: Charter, host: str, peers: Peers, library: Library, porters: Porters
    ) -> None:
        self._charter, self._host = charter, host
        self._peers, self._library, self._porters = peers, library, porters

    async def carry(self, target: Target, parcel: bytes, caller: Caller) -> bytes:
        spec, launch = await self._library.read(rows.read_submitted, target.job)
        if self._charter.runs_as_submitters and caller.user != spec.user:  # not even an operator
            raise Refused(f"job {target} is {spec.user}'s, and so are its files")
        home, terms = _terms(target, spec, launch, self._host)
        return await self._ask(home, spec.user, terms, parcel)

    async def deliver(self, request: DeliverRequest, discretion: Discretion) -> int | None:
        """Move one kept parcel. Gives the position of the next, if there is one."""
        target = request.id
        spec, launch = await self._library.read(rows.read_submitted, target.job)
        await discretion.require_owner(target, spec.user)
        if (host := await self._library.read(details.in_error_on, target, UNDELIVERED)) is None:
            raise Refused(f"job {target} has no outputs that wait to be delivered")
        home, terms = _terms(target, spec, launch, host)

        async def ask(where: str, parcel: bytes) -> parcels.Reply:
            return parcels.reply_in(await self._ask(where, spec.user, terms, parcel))

        parcel = (await ask(host, parcels.wrap(parcels.Recall(request.position)))).kept
        message = parcels.unwrap(parcel, parcels.Request | parcels.Outcome)
        if not isinstance(message, parcels.Outcome):
            await ask(home, parcel)
            return kept.next_position(request.position, parcel)
        ending = Delivered(target, message.exit_code, message.cause)
        await self._peers.call(directory.SCHEDULER, "command", request.token, ending)
        await ask(host, parcels.wrap(parcels.Forget()))
        return None

    async def _ask(self, host: str, user: str, terms: Terms, parcel: bytes) -> bytes:
        if host == self._host:
            return await self._porters.ask(user, terms, parcel)
        gateway = directory.gateway_name(host)
        reply: bytes = await self._peers.call(
            gateway, "porter", user, terms, parcel, patience=_PATIENCE
        )
        return reply


def _terms(target: Target, spec: JobSpec, launch: Launch, host: str) -> tuple[str, Terms]:
    """The submitter's host, and what the porter there may touch for a task on `host`."""
    if spec.kinds is None or (staging := spec.kinds.staging) is None:
        raise Refused(f"job {target} stages no files")
    start, stop = spec.span(target)
    if stop - start != 1:
        raise Invalid(f"name one task of job {target.job}")
    job, task, folder = target.job, spec.task_id(start), os.fsdecode(launch.cwd)

    def fill(text: bytes) -> bytes:
        return os.fsencode(filled(os.fsdecode(text), job, task))

    paths = {name: source for source, name in staging.inputs if not scheme_of(source)}
    inputs = {fill(name): _input(launch, fill(path)) for name, path in paths.items()}
    stdout = launch.stdout or default_name(task is not None).encode()
    logs = {
        stream: os.fsencode(output_path(folder, os.fsdecode(name), job, task, host))
        for stream, name in (("stdout", stdout), ("stderr", launch.stderr or stdout))
    }
    terms = Terms(format_id(job, task), launch.cwd, inputs, logs, launch.umask, staging.secret)
    return staging.host, terms


def _input(launch: Launch, path: bytes) -> bytes:
    return os.path.join(
        launch.snapshot if launch.snapshot and stays_inside(path) else launch.cwd, path
    )
