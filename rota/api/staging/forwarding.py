"""Taking a job's parcels to the porter on its submitter's host."""

import os

from msgspec.structs import replace

from rota.actors import registry
from rota.actors.calls import Peers
from rota.api.queries.store_reader import Library
from rota.api.staging.worker_pool import Porters
from rota.api.visibility import Discretion
from rota.model.errors import Invalid, NotFound, Refused
from rota.model.files.output_names import (
    default_name,
    is_chosen_by_rota,
    makes_folder,
    output_path,
    placeholders,
    result_name,
)
from rota.model.files.staged_paths import checkpoint_name, inputs_of_task, scheme_of, stays_inside
from rota.model.jobs import sweeps
from rota.model.jobs.ids import format_id
from rota.model.jobs.job import JobSpec, Target
from rota.model.jobs.launch import Launch
from rota.model.messages.events import Delivered
from rota.model.users import Caller
from rota.node.staging import protocol, undelivered_outputs
from rota.node.staging.protocol import Terms
from rota.protocol.deployment import Charter
from rota.protocol.requests import CarryRequest, DeliverRequest
from rota.store import row_decoding
from rota.store.queries import undelivered_outputs as deliveries

_PATIENCE = 150.0  # a commit waits for the disk


class Carriage:
    def __init__(
        self, charter: Charter, host: str, peers: Peers, library: Library, porters: Porters
    ) -> None:
        self._charter, self._host = charter, host
        self._peers, self._library, self._porters = peers, library, porters

    async def carry(self, request: CarryRequest, parcel: bytes, caller: Caller) -> bytes:
        target = request.id
        spec, launch = await self._library.read(row_decoding.read_submitted, target.job)
        if self._charter.runs_as_submitters and caller.user != spec.user:  # not even an operator
            raise Refused(f"job {target} is {spec.user}'s, and so are its files")
        home, terms = _terms(target, spec, launch, self._host)
        if request.attempt is not None:
            latest = await self._library.read(deliveries.latest_attempt, target)
            terms = replace(terms, is_superseded=latest > request.attempt)
        return await self._ask(home, spec.user, terms, parcel)

    async def deliver(self, request: DeliverRequest, discretion: Discretion) -> int | None:
        """Move one kept parcel. Gives the position of the next, if there is one."""
        target = request.id
        spec, launch = await self._library.read(row_decoding.read_submitted, target.job)
        await discretion.require_owner(target, spec.user)
        nothing = NotFound(f"job {target} has no outputs that wait to be delivered")
        host = await self._library.read(deliveries.keeping_host, target)
        if host is None or spec.kinds is None or spec.kinds.staging is None:
            raise nothing
        home, terms = _terms(target, spec, launch, host)

        async def ask(where: str, parcel: bytes) -> protocol.Reply:
            return protocol.reply_in(await self._ask(where, spec.user, terms, parcel))

        if not (parcel := (await ask(host, protocol.wrap(protocol.Recall(request.position)))).kept):
            raise nothing
        message = protocol.unwrap(parcel, protocol.Request | protocol.Outcome)
        if not isinstance(message, protocol.Outcome):
            await ask(home, parcel)
            return undelivered_outputs.next_position(request.position, parcel)
        ending = Delivered(target, message.exit_code, message.cause)
        await self._peers.call(registry.SCHEDULER, "command", request.token, ending)
        await ask(host, protocol.wrap(protocol.Forget()))
        return None

    async def _ask(self, host: str, user: str, terms: Terms, parcel: bytes) -> bytes:
        if host == self._host:
            return await self._porters.ask(user, terms, parcel)
        gateway = registry.gateway_name(host)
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

    sweep, task_id = sweeps.values_of(launch.sweep, task or 1), format_id(job, task)
    values = placeholders(job, task, host, sweep)
    inputs = {
        name: _input(launch, source)
        for source, name in inputs_of_task(staging.inputs, placeholders(job, task, sweep=sweep))
        if not scheme_of(source)
    }

    def path_of(name: str) -> bytes:
        return os.fsencode(output_path(folder, name, values))

    stdout = os.fsdecode(launch.stdout or default_name(task is not None))
    logs = {"stdout": stdout, "stderr": os.fsdecode(launch.stderr or stdout)}
    named_by_rota = set(filter(is_chosen_by_rota, logs.values()))
    if "function" in launch.attachments:
        named_by_rota.add(result_name(task is not None))
    if spec.kinds.checkpoint is not None:
        named_by_rota.add(checkpoint_name(task_id).decode())
    terms = Terms(
        task_id,
        launch.cwd,
        inputs,
        {stream: path_of(name) for stream, name in logs.items()},
        launch.umask,
        staging.secret,
        named_by_rota=tuple(map(path_of, named_by_rota)),
        names_outputs=bool(staging.outputs),
        log_folders=tuple(
            os.path.dirname(path_of(name))
            for name in logs.values()
            if makes_folder(name, values, is_native=launch.is_native)
        ),
    )
    return staging.host, terms


def _input(launch: Launch, path: bytes) -> bytes:
    return os.path.join(
        launch.snapshot if launch.snapshot and stays_inside(path) else launch.cwd, path
    )
