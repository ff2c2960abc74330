"""Reads AMD's cards from the files of the kernel's amdgpu and KFD drivers, without ROCm."""

import os
from collections import Counter
from pathlib import Path

from rota.model.units import Bytes
from rota.node.gpus import sysfs
from rota.node.gpus.devices import Gpu, Reading

_KFD = "sys/class/kfd/kfd"
# ROCm sets up a little memory on every card that it can open, even those that it was told to hide.
_SMALLEST_USE: Bytes = 64 << 20


def read(root: Path) -> Reading:
    """ROCm numbers the cards that it may open, in the order of their nodes in KFD's topology."""
    cards = {}
    for node in sorted((root / _KFD).glob("topology/nodes/[0-9]*"), key=lambda at: int(at.name)):
        lines = map(str.split, sysfs.text(node / "properties").splitlines())
        properties = {name: int(value) for name, value in lines}
        render_file = root / f"dev/dri/renderD{properties.get('drm_render_minor')}"
        if properties.get("simd_count") and os.access(render_file, os.R_OK | os.W_OK):
            cards[node] = properties

    # Many desktop cards have no unique id, and the partitions of one card may share theirs.
    id_counts = Counter(properties.get("unique_id", 0) for properties in cards.values())
    gpus = []
    for number, (node, properties) in enumerate(cards.items()):
        unique_id, minor = properties.get("unique_id", 0), properties["drm_render_minor"]
        has_own_uuid = unique_id != 0 and id_counts[unique_id] == 1
        device = root / f"sys/class/drm/renderD{minor}/device"
        names = [f"renderD{minor}", *(each.name for each in device.glob("drm/card*"))]
        gpu = Gpu(
            vendor="amd",
            number=number,
            uuid=f"GPU-{unique_id:016x}" if has_own_uuid else f"renderD{minor}",
            has_own_uuid=has_own_uuid,
            type=sysfs.text(device / "product_name") or _architecture(properties),
            device_files=tuple(f"/dev/dri/{name}" for name in names),
            numa_node=sysfs.number(device / "numa_node"),
            percent=sysfs.number(device / "gpu_busy_percent"),
            memory_used=sysfs.number(device / "mem_info_vram_used"),
            memory=sysfs.number(device / "mem_info_vram_total"),
            memory_by_pid=_memory_by_pid(root, sysfs.text(node / "gpu_id")),
        )
        gpus.append(gpu)
    return Reading(gpus)


def _architecture(properties: dict[str, int]) -> str:
    """The kernel gives gfx90a as 90010."""
    version = properties.get("gfx_target_version", 0)
    return f"AMD gfx{version // 10000}{version // 100 % 100}{version % 100:x}" if version else "AMD"


def _memory_by_pid(root: Path, gpu_id: str) -> dict[int, Bytes]:
    files = (root / _KFD).glob(f"proc/[0-9]*/vram_{gpu_id}")
    sizes = {int(file.parent.name): sysfs.number(file) or 0 for file in files}
    return {pid: size for pid, size in sizes.items() if size >= _SMALLEST_USE}
