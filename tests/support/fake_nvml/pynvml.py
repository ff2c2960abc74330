"""Stands in for NVML. Its devices are those of `gpus.json`, beside a copy of this file."""

import json
from pathlib import Path
from types import SimpleNamespace


class NVMLError(Exception):
    pass


def _devices():
    return json.loads(Path(__file__).with_name("gpus.json").read_text())


def _utilization(device):
    if "percent" not in device:
        raise NVMLError("Not Supported")
    return SimpleNamespace(gpu=device["percent"])


def _processes(device):
    return [SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in device.get("users", [])]


globals().update(
    nvmlInit=_devices,
    nvmlDeviceGetCount=lambda: len(_devices()),
    nvmlDeviceGetHandleByIndex=lambda number: _devices()[number] | {"number": number},
    nvmlDeviceGetName=lambda device: "NVIDIA A100-SXM4-80GB",
    nvmlDeviceGetUUID=lambda device: f"GPU-{device['number']}abc",
    nvmlDeviceGetMemoryInfo=lambda device: SimpleNamespace(used=1 << 30, total=80 << 30),
    nvmlDeviceGetUtilizationRates=_utilization,
    nvmlDeviceGetComputeRunningProcesses=_processes,
)
