"""Keeps track, for the keeper, of which GPU each of the scheduler's ids means and of its health.

The driver numbers the cards anew when one vanishes. So an id is tied to a UUID once, and the ties
are saved for the next keeper, whose tasks may still hold those ids.
"""

import asyncio
import glob
import math
import socket
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path

from msgspec import DecodeError, msgpack

from rota.model.units import Seconds
from rota.node.atomic_write import write_atomically
from rota.node.gpus import reader
from rota.node.gpus.devices import Gpu, Reading, Vendor
from rota.node.gpus.grant import GpuGrant
from rota.node.keeper.child_processes import ChildProcesses

_FIRST_WAIT: Seconds = 10.0  # Without its persistence daemon, NVIDIA's driver is slow to start.
_SAMPLE_WAIT: Seconds = 3.0
_LOOK_FOR_DRIVER_EVERY: Seconds = 60.0
_NO_ANSWER = "the GPU driver does not answer"
_NO_DRIVER = "no GPU driver was found, so its GPUs are handed out by number and are not measured"


class GpuInventory:
    def __init__(
        self, path: Path, children: ChildProcesses, held_ids: Callable[[], Collection[str]]
    ) -> None:
        self._path, self._children, self._held_ids = path, children, held_ids
        self._offered: dict[str, str] = {}
        self._uuids: dict[str, str] = {}  # by id
        self._last_seen: dict[str, Gpu] = {}  # by UUID, including GPUs that have vanished since
        self._card_files = _nvidia_card_files()
        self._pending: asyncio.Task[None] | None = None
        self._read_at = -math.inf
        self.reading = Reading()
        with suppress(OSError, DecodeError):
            self._uuids = msgpack.decode(path.read_bytes(), type=dict[str, str])

    async def offer(self, uuids: dict[str, str]) -> None:
        """Takes the ids that the scheduler may grant, and waits until their GPUs are known."""
        if uuids != self._offered:
            held = self._held_ids()
            self._offered, self.reading = uuids, Reading(failure=_NO_ANSWER)
            self._uuids = {key: uuid for key, uuid in self._uuids.items() if key in held}
            if uuids:
                await asyncio.wait([self._start_reading()], timeout=_FIRST_WAIT)

    async def refresh(self) -> None:
        """Reads the GPUs for a sample. If the reading is late, the next sample gets it."""
        is_too_soon = time.monotonic() < self._read_at + _LOOK_FOR_DRIVER_EVERY
        is_late = self._pending is not None and not self._pending.done()
        if self._offered and not is_late and not (self.is_unmeasured and is_too_soon):
            await asyncio.wait([self._start_reading()], timeout=_SAMPLE_WAIT)

    def _start_reading(self) -> asyncio.Task[None]:
        """A reader that is stuck in the kernel cannot be killed, so no other joins it there."""
        if self._pending is None or self._pending.done():
            self._pending = asyncio.create_task(self._read())
        return self._pending

    async def _read(self) -> None:
        no_answer = Reading(failure=_NO_ANSWER)
        hung = asyncio.get_running_loop().call_later(reader.TIMEOUT, self.update, no_answer)
        try:
            ours, theirs = socket.socketpair()
            stream, writer = await asyncio.open_unix_connection(sock=ours)
            with closing(writer):
                with theirs:
                    self._children.spawn(reader.command(), stdout=theirs)
                reading = reader.decode(await stream.read())
        except OSError as error:
            reading = Reading(failure=f"cannot ask the GPU driver: {error.strerror}")
        hung.cancel()
        self.update(reading)

    def update(self, reading: Reading) -> None:
        self.reading, self._read_at = reading, time.monotonic()
        self._last_seen |= {gpu.uuid: gpu for gpu in reading.gpus}
        self._card_files = _nvidia_card_files()

        # A task keeps its GPU even if Ray has restarted meanwhile, and now has other ids.
        candidates = [(key, self._uuids.get(key)) for key in self._held_ids()]
        candidates += [(key, uuid or self._uuids.get(key)) for key, uuid in self._offered.items()]
        uuids: dict[str, str] = {}
        for key, known in candidates:
            uuid = known or next((gpu.uuid for gpu in reading.named(key)), None)
            if uuid is not None and uuid not in uuids.values():
                uuids.setdefault(key, uuid)
        if uuids != self._uuids:
            self._uuids = uuids
            with suppress(OSError):  # At worst, the next keeper goes by the driver's numbers.
                write_atomically(self._path, [msgpack.encode(uuids)])

    @property
    def offered_ids(self) -> Collection[str]:
        return self._offered.keys()

    @property
    def is_unmeasured(self) -> bool:
        """Says whether the host was told that it has GPUs, though no driver has ever shown one."""
        return bool(self._offered) and self.reading.has_no_driver and not self._uuids

    @property
    def problem(self) -> str | None:
        return _NO_DRIVER if self.is_unmeasured else None

    def uuid_of(self, key: str) -> str | None:
        return self._uuids.get(key)

    def last_seen(self, key: str) -> Gpu | None:
        return self._last_seen.get(self._uuids.get(key, ""))

    def fault(self, key: str) -> str | None:
        """Returns why the GPU with this id must not be given to a task."""
        reading, uuid = self.reading, self._uuids.get(key)
        if gpu := next((gpu for gpu in reading.gpus if gpu.uuid == uuid), None):
            return gpu.fault
        if uuid is None and reading.named(self._offered.get(key) or key):
            return "its card has another id too, since the cards were numbered anew"
        seen = self.last_seen(key)
        number = seen.number if seen else int(key) if key.isdecimal() else -1
        return reading.failure or reading.unreadable.get(number) or "the driver does not list it"

    def grant(self, granted: Sequence[str]) -> GpuGrant:
        """`granted` is a start order's `gpus`, as in the next two methods."""
        gpus = self._gpus(granted)
        if len(gpus) < len(granted):
            return GpuGrant(names=tuple(self._uuids.get(key, key) for key in granted))
        vendor: Vendor | None = next((gpu.vendor for gpu in self._last_seen.values()), None)
        return GpuGrant.of(vendor, gpus)

    def denied_device_files(self, granted: Sequence[str]) -> list[str]:
        """Returns the device nodes that a task must not open. Some may not exist at present."""
        gpus = self._gpus(granted)
        # A GPU that is selected by its number would get another if cards before it were hidden.
        if len(gpus) < len(granted) or not all(gpu.has_own_uuid for gpu in gpus):
            return []
        files = self._card_files.union(*(gpu.device_files for gpu in self._last_seen.values()))
        return sorted(files.difference(*(gpu.device_files for gpu in gpus)))

    def numa_nodes(self, granted: Sequence[str]) -> set[int]:
        return {gpu.numa_node for gpu in self._gpus(granted) if gpu.numa_node is not None}

    def _gpus(self, granted: Sequence[str]) -> list[Gpu]:
        return [gpu for gpu in map(self.last_seen, granted) if gpu is not None]


def _nvidia_card_files() -> set[str]:
    """These include the cards that NVML cannot read, and those of a host that offers none."""
    return set(glob.glob("/dev/nvidia[0-9]*"))
