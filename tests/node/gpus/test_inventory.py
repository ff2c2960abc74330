"""Ids, device files and variables, from stand-ins for NVML and for AMD's files in /sys."""

import os
import subprocess
import sys

import pytest

from rota.node.gpus import amd, ray_ids, reader
from rota.node.gpus.inventory import GpuInventory
from rota.node.kinds.container import gpu_variables, with_podman_gpus
from tests.support.fake_nvml import GIB, card, mig_instance, uuid


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


def read_nvidia(root):
    """The library stays loaded in a process, so each reading gets its own."""
    code = "import sys, pathlib, msgspec; from rota.node.gpus import nvidia\n"
    code += "reading = nvidia.read(pathlib.Path(sys.argv[1]))\n"
    code += "sys.stdout.buffer.write(msgspec.msgpack.encode(reading))"
    return reader.decode(subprocess.check_output([sys.executable, "-c", code, root]))


def read_amd(root, *unique_ids):
    """Node 0 is the processor. The cards are nodes 9, 10 and so on, which sort badly as text."""
    nodes = "sys/class/kfd/kfd/topology/nodes"
    write(root, {f"{nodes}/0/properties": "simd_count 0\ndrm_render_minor 0"})
    for number, unique_id in enumerate(unique_ids):
        minor = 128 + number
        device = f"sys/class/drm/renderD{minor}/device"
        properties = f"simd_count 416\ngfx_target_version 90010\ndrm_render_minor {minor}"
        files = {
            f"{nodes}/{9 + number}/properties": f"{properties}\nunique_id {unique_id}",
            f"{nodes}/{9 + number}/gpu_id": 5000 + number,
            f"{device}/drm/card{number + 1}/dev": "226:1",
            f"{device}/numa_node": number,
            f"{device}/gpu_busy_percent": 10 * number,
            f"{device}/mem_info_vram_total": 64 * GIB,
            f"dev/dri/renderD{minor}": "",
        }
        write(root, files)
    return amd.read(root)


@pytest.fixture
def inventory_of(tmp_path):
    def build(reading, ids):
        inventory = GpuInventory(tmp_path / "gpus", None, lambda: ids)
        inventory.update(reading)
        return inventory

    return build


def identified(reading, count, **variables):
    return {
        key: gpu and gpu.uuid for key, gpu in ray_ids.identify(reading, variables, count).items()
    }


def test_device_files_go_by_minor_number_and_numa_nodes_by_pci_address(
    driver, tmp_path, inventory_of
):
    driver.set(card(0, minor=41, bus=0x3B), card(1, minor=40, bus=0xAF))
    nodes = {"0000:3b:00.0/numa_node": 1, "0000:af:00.0/numa_node": -1}
    write(tmp_path / "sys/bus/pci/devices", nodes)
    inventory = inventory_of(read_nvidia(tmp_path), "01")
    own = {"/dev/nvidia40", "/dev/nvidia41"}
    denied = [own & set(inventory.denied_device_files(ids)) for ids in ("", "0", "01", "7")]
    assert denied == [own, {"/dev/nvidia40"}, set(), set()]
    assert [inventory.numa_nodes(ids) for ids in ("0", "1", "01")] == [{1}, set(), {1}]


def test_a_mig_instance_keeps_its_card_and_is_denied_its_neighbour(driver, tmp_path, inventory_of):
    driver.set(card(0, minor=40, instances=[mig_instance(1), mig_instance(2)]), card(1, minor=41))
    table = "config 1\ngpu40/gi1/access 12\ngpu40/gi1/ci0/access 13\n"
    table += "gpu40/gi2/access 21\ngpu40/gi2/ci0/access 22"
    write(tmp_path, {"proc/driver/nvidia-caps/mig-minors": table})
    denied = inventory_of(read_nvidia(tmp_path), [uuid(1, "MIG")]).denied_device_files
    caps = "/dev/nvidia-caps/nvidia-cap"
    assert set(denied([])) - set(denied([uuid(1, "MIG")])) == {
        "/dev/nvidia40", f"{caps}12", f"{caps}13"
    }  # fmt: skip
    assert {"/dev/nvidia41", f"{caps}21", f"{caps}22"} <= set(denied([uuid(1, "MIG")]))


def test_rotas_own_ray_is_given_mig_instances_in_place_of_their_card(driver):
    driver.set(card(0), card(1, instances=[mig_instance(1), mig_instance(2)]))
    reading, instances = reader.read_gpus(), [uuid(1, "MIG"), uuid(2, "MIG")]
    assert ray_ids.ids_for_own_ray(reading, {}) == [uuid(0), *instances]
    assert ray_ids.ids_for_own_ray(reading, {"CUDA_VISIBLE_DEVICES": "1"}) == instances
    assert ray_ids.ids_for_own_ray(reading, {"CUDA_VISIBLE_DEVICES": "0"}) is None


def test_rays_ids_may_be_numbers_or_the_starts_of_uuids(driver):
    listed = f"1,{uuid(0)[:8]},5"
    found = identified(reader.read_gpus(), 3, CUDA_VISIBLE_DEVICES=listed)
    assert found == {"1": uuid(1), uuid(0)[:8]: uuid(0), "5": None}


def test_on_a_ray_with_cudas_default_order_unlike_cards_are_numbered_fastest_first(driver):
    driver.set(card(0, name="Tesla T4"), card(1), fastest_first=[1, 0])
    assert identified(reader.read_gpus(in_cuda_order=True), 2) == {"0": uuid(1), "1": uuid(0)}
    assert identified(reader.read_gpus(), 2) == {"0": uuid(0), "1": uuid(1)}


def test_a_held_card_is_not_offered_again_under_a_new_id(gpu_keeper):
    gpu_keeper.start("sleep 600", gpus=("1",))
    loads = gpu_keeper.offer([uuid(0), uuid(1)]).gpus
    assert [bool(load.fault) for load in loads] == [False, True]
    gpu_keeper.stop(1)
    assert [load.fault for load in gpu_keeper.arrange().gpus] == [None, None]


def test_amd_cards_are_measured_and_granted_by_their_own_variables(tmp_path, inventory_of):
    sizes = {f"{os.getpid()}/vram_5001": GIB, f"{os.getpid()}/vram_5000": 2 << 20}
    write(tmp_path / "sys/class/kfd/kfd/proc", sizes)
    reading = read_amd(tmp_path, 0xA, 0xB)
    assert [(gpu.type, gpu.percent, gpu.memory_by_pid) for gpu in reading.gpus] == [
        ("AMD gfx90a", 0, {}),
        ("AMD gfx90a", 10, {os.getpid(): GIB}),
    ]

    inventory = inventory_of(reading, "01")
    assert inventory.grant("1").variables == {
        "ROCR_VISIBLE_DEVICES": "GPU-000000000000000b",
        "HIP_VISIBLE_DEVICES": "0",
        "CUDA_VISIBLE_DEVICES": "0",
    }
    assert inventory.grant("").variables["ROCR_VISIBLE_DEVICES"] == ""
    denied = [path for path in inventory.denied_device_files("1") if "nvidia" not in path]
    assert (denied, inventory.numa_nodes("1")) == (["/dev/dri/card1", "/dev/dri/renderD128"], {1})


def test_an_amd_card_with_no_uuid_goes_by_a_number_that_no_denial_shifts(tmp_path, inventory_of):
    inventory = inventory_of(read_amd(tmp_path, 0, 0), "01")
    assert inventory.grant("1").variables["ROCR_VISIBLE_DEVICES"] == "1"
    assert inventory.denied_device_files("1") == []
    assert "/dev/dri/renderD129" in inventory.denied_device_files("")


def test_rays_ids_for_amd_cards_follow_hips_and_rocrs_variables(tmp_path):
    reading, rocr = read_amd(tmp_path, 1, 2, 3), {"ROCR_VISIBLE_DEVICES": "2,0"}
    assert identified(reading, 1, HIP_VISIBLE_DEVICES="1") == {"1": f"GPU-{2:016}"}
    assert identified(reading, 1, HIP_VISIBLE_DEVICES="0", **rocr) == {"0": f"GPU-{3:016}"}
    assert ray_ids.ids_for_own_ray(reading, {}) == ["0", "1", "2"]
    assert ray_ids.ids_for_own_ray(reading, rocr) == ["0", "1"]


def test_a_container_gets_its_amd_card(tmp_path, inventory_of):
    grant = inventory_of(read_amd(tmp_path, 0, 0), "01").grant("1")
    assert gpu_variables(grant)["APPTAINER_ROCM"] == "1"
    words = with_podman_gpus(["/usr/bin/podman", "run", "{image}"], grant)
    assert words[2:4] == ["--device=/dev/kfd", "--device=/dev/dri/renderD129"]
    assert "--env=ROCR_VISIBLE_DEVICES=0" in words
    assert with_podman_gpus(["apptainer", "run", "x"], grant) == ["apptainer", "run", "x"]
