"""Defines the host actor, which relays between the scheduler and the keeper on its node."""

import asyncio
import logging
import os
import secrets
import subprocess
from contextlib import suppress

import psutil
from msgspec import Struct, msgpack

from rota.actors import local_calls, registry
from rota.capacity.ray_nodes import Node
from rota.engine.background_tasks import in_background
from rota.model.cluster.capabilities import Capabilities
from rota.model.cluster.hosts import HostInfo
from rota.model.errors import Refused, Unreachable
from rota.model.messages.host_orders import RenewLeases
from rota.model.messages.host_reports import Inventory, Probed
from rota.node import capabilities
from rota.node.gpus import ray_ids
from rota.node.gpus.devices import Gpu, Reading
from rota.node.gpus.reader import read_gpus
from rota.node.keeper import daemon, framing, query_server
from rota.node.shepherd import host_lease
from rota.node.shepherd.protocol import take_frames
from rota.node.spool import Spool
from rota.protocol.deployment import Deployment

HEARTBEAT = 20.0
_KEEPER_TIMEOUT = 20.0
_GPU_TIMEOUT = 10.0

log = logging.getLogger(__name__)


class Session(Struct, frozen=True):
    id: str
    info: HostInfo
    inventory: Inventory
    actor_pid: int


class Host:
    def __init__(self, deployment: Deployment, name: str, node: Node, is_elastic: bool) -> None:
        self._spool = Spool(deployment.home_of(name), name)
        with suppress(Refused, OSError):  # Each `open` tries again, and reports the error.
            self._spool.prepare()
        registry.start_log(self._spool.home, f"host-{name}")
        self._node, self._is_elastic = node, is_elastic
        self._opening = asyncio.Lock()
        self._session = ""
        self._probing: asyncio.Task[Capabilities] | None = None
        self._gpu_reading: asyncio.Task[Reading] | None = None
        self._received = bytearray()
        self._next_batch = 0
        self._early_batches: dict[int, bytes] = {}  # those that overtook an earlier one, by number
        self._reader: asyncio.StreamReader
        self._writer: asyncio.StreamWriter | None = None
        if name == deployment.head:
            in_background(local_calls.listen(self, deployment, local_calls.HOST))

    def __repr__(self) -> str:
        return f"rota host {self._spool.host}"

    async def ping(self) -> None:
        pass

    async def open(self) -> Session | str:
        """Starts a session and ends the previous one, or returns why it cannot."""
        async with self._opening:
            self._session = ""
            gpus = await self._identify_gpus()
            try:
                async with asyncio.timeout(_KEEPER_TIMEOUT):
                    reader, writer, hello = await daemon.connect_to_keeper(self._spool)
            except Refused as refusal:
                return str(refusal)
            except (OSError, subprocess.CalledProcessError) as error:
                log.error("cannot reach the keeper: %r", error)
                return f"its keeper does not start; see {self._spool.home.logs} there"

            # The old connection closes only now, since a keeper with no actor and no task exits.
            if self._writer is not None:
                self._writer.close()
            self._reader, self._writer, self._received = reader, writer, bytearray()
            self._next_batch, self._early_batches = 0, {}

            self._session = secrets.token_hex(8)
            node, inventory = self._node, hello.inventory
            known, is_complete = await asyncio.to_thread(capabilities.known)
            if not is_complete and self._probing is None:
                self._probing = asyncio.create_task(asyncio.to_thread(capabilities.probe))
            info = HostInfo(
                name=self._spool.host,
                cpus=node.cpus,
                memory=node.memory,
                gpus={key: gpu.type if gpu else node.gpu_type for key, gpu in gpus.items()},
                incarnation=inventory.incarnation,
                arch=_arch(),
                labels=node.labels,
                custom=node.custom,
                is_elastic=self._is_elastic,
                address=node.address,
                capabilities=known,
                gpu_uuids={key: gpu.uuid for key, gpu in gpus.items() if gpu},
                gpu_memory={key: gpu.memory for key, gpu in gpus.items() if gpu and gpu.memory},
            )
            return Session(self._session, info, inventory, os.getpid())

    async def _identify_gpus(self) -> dict[str, Gpu | None]:
        """Asks the driver only once, so that no id comes to mean another card if one vanishes."""
        if not self._node.gpus:
            return {}
        variables = psutil.Process().environ()  # Ray changes `os.environ` in its workers.
        if self._gpu_reading is None:
            in_cuda_order = variables.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
            reading = asyncio.to_thread(read_gpus, in_cuda_order=in_cuda_order)
            self._gpu_reading = asyncio.create_task(reading)
            await asyncio.wait([self._gpu_reading], timeout=_GPU_TIMEOUT)
        known = self._gpu_reading.result() if self._gpu_reading.done() else Reading()
        return ray_ids.identify(known, variables, self._node.gpus)

    async def read_clock(self) -> float:
        return host_lease.now()

    async def renew_leases(self, session: str, contact: float) -> bool:
        """Returns False if the session is over."""
        if session != self._session or self._writer is None or self._writer.is_closing():
            return False
        self._writer.write(framing.frame([RenewLeases(contact)]))
        return True

    async def deliver(self, session: str, number: int, orders: bytes) -> bool:
        """Passes batches of orders on in numbered order. Returns False if the session is over."""
        if session != self._session or self._writer is None or self._writer.is_closing():
            return False
        if number < self._next_batch or number in self._early_batches:
            self._session = ""  # A repeated call would be a second reader of the reports.
            return False
        self._early_batches[number] = orders
        while self._next_batch in self._early_batches:
            self._writer.write(self._early_batches.pop(self._next_batch))
            self._next_batch += 1
        return True

    async def collect(self, session: str, number: int, orders: bytes) -> list[bytes] | None:
        """Delivers, then waits up to HEARTBEAT for reports. Returns None if the session is over."""
        if not await self.deliver(session, number, orders):
            return None
        if self._probing is not None and self._probing.done():
            report, self._probing = Probed(self._probing.result()), None
            return [msgpack.encode([report])]
        reader, received = self._reader, self._received
        try:
            async with asyncio.timeout(HEARTBEAT):
                while not (frames := take_frames(received)):
                    if not (data := await reader.read(1 << 20)):
                        return None
                    received += data
        except TimeoutError:
            return [] if await self._keeper_answers() else None
        except ConnectionError:
            return None
        return frames

    async def _keeper_answers(self) -> bool:
        """If the keeper does not answer, the next session replaces it."""
        daemon.resume_if_stopped(self._spool)
        try:
            await query_server.ask(self._spool, query_server.Inspect([]))
        except Unreachable:
            return False
        return True


def _arch() -> str:
    machine = os.uname().machine
    return "lx-" + {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
