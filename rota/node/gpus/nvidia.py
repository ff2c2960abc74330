"""Reads NVIDIA's cards and their MIG instances through NVML."""

import ctypes
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any
from uuid import UUID

import pynvml
from msgspec.structs import replace

from rota.model.units import Seconds
from rota.node.gpus import sysfs
from rota.node.gpus.devices import Gpu, Reading

_ACTIVITY_WINDOW: Seconds = 5.0
_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
# Any other error only means that this card, driver or user cannot have that one answer.
_FAULTS = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)


def read(root: Path) -> Reading:
    """NVML numbers the cards in the order of their PCI addresses."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return Reading(failure=None if error.value in _NO_DRIVER else f"NVML fails: {error}")

    gpus, unreadable = [], {}
    for number in range(count):
        try:
            gpus += _read_card(number, root)
        except pynvml.NVMLError as error:
            unreadable[number] = f"NVML reports: {error}"
    pynvml.nvmlShutdown()
    return Reading(gpus, unreadable)


def _read_card(number: int, root: Path) -> list[Gpu]:
    handle = pynvml.nvmlDeviceGetHandleByIndex(number)
    minor = _optional(pynvml.nvmlDeviceGetMinorNumber, handle)
    card = Gpu(
        vendor="nvidia",
        number=number,
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        type=_optional(pynvml.nvmlDeviceGetName, handle) or "",
        device_files=() if minor is None else (f"/dev/nvidia{minor}",),
        numa_node=_numa_node(handle, root),
        fault=_memory_fault(handle),
    )
    current_mig_mode, _ = _optional(pynvml.nvmlDeviceGetMigMode, handle) or (None, None)
    if current_mig_mode != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [_with_load(card, handle)]

    instances = []
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        if part := _optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index):
            instance = replace(
                card,
                uuid=pynvml.nvmlDeviceGetUUID(part),
                type=_optional(pynvml.nvmlDeviceGetName, part) or card.type,
                device_files=(*card.device_files, *_capability_files(minor, part, root)),
            )
            instances.append(_with_load(instance, part))
    return instances or [replace(card, fault="it is in MIG mode, and has no instance")]


def _with_load(gpu: Gpu, handle: Any) -> Gpu:
    rates = _optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    users = _optional(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    memory_by_pid = {each.pid: each.usedGpuMemory or 0 for each in users or ()}
    return replace(
        gpu,
        percent=None if rates is None else float(rates.gpu),
        memory_used=None if memory is None else memory.used,
        memory=None if memory is None else memory.total,
        memory_by_pid=None if users is None else memory_by_pid,
        percent_by_pid=_percent_by_pid(handle) if users else {},
    )


def _percent_by_pid(handle: Any) -> dict[int, float]:
    since_microseconds = int((time.time() - _ACTIVITY_WINDOW) * 1e6)
    percents = defaultdict(list)
    for each in _optional(pynvml.nvmlDeviceGetProcessUtilization, handle, since_microseconds) or ():
        percents[each.pid].append(each.smUtil)
    return {pid: fmean(values) for pid, values in percents.items() if any(values)}


def _memory_fault(handle: Any) -> str | None:
    """Cards since Ampere replace a bad row of memory with a spare. Older ones retire its page."""
    rows = _optional(pynvml.nvmlDeviceGetRemappedRows, handle)
    if rows is not None and rows[-1]:
        return "its memory has errors that it could not repair"
    if _optional(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle):
        return "its memory has errors, and it needs a reset"
    return None


def _numa_node(handle: Any, root: Path) -> int | None:
    if (pci := _optional(pynvml.nvmlDeviceGetPciInfo, handle)) is None:
        return None
    address = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
    return sysfs.number(root / "sys/bus/pci/devices" / address / "numa_node")


def _capability_files(minor: int | None, instance: Any, root: Path) -> list[str]:
    """To use a MIG instance, a process must open one node for each of its two levels."""
    table = sysfs.text(root / "proc/driver/nvidia-caps/mig-minors")
    minors = dict(line.split() for line in table.splitlines())
    outer = f"gpu{minor}/gi{pynvml.nvmlDeviceGetGpuInstanceId(instance)}"
    inner = f"{outer}/ci{pynvml.nvmlDeviceGetComputeInstanceId(instance)}"
    names = (f"{outer}/access", f"{inner}/access")
    return [f"/dev/nvidia-caps/nvidia-cap{minors[name]}" for name in names if name in minors]


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    """Returns None for a query that is not supported. It raises if the card has failed."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _FAULTS:
            raise
        return None


def in_cuda_order(reading: Reading) -> Reading:
    """Numbers the cards as CUDA does by default, which is fastest first. Only CUDA can tell."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return reading
    numbers: dict[str, int] = {}
    device, uuid = ctypes.c_int(), ctypes.create_string_buffer(16)
    cuda.cuInit(0)
    while cuda.cuDeviceGet(ctypes.byref(device), len(numbers)) == 0:
        if cuda.cuDeviceGetUuid(uuid, device) != 0:
            return reading
        numbers[f"GPU-{UUID(bytes=uuid.raw)}"] = len(numbers)
    if numbers.keys() != {gpu.uuid for gpu in reading.gpus}:
        return reading
    return replace(reading, gpus=[replace(gpu, number=numbers[gpu.uuid]) for gpu in reading.gpus])
