import os

from rota.model.jobs.request import Resources
from rota.node.gpus import limits
from rota.node.gpus.devices import Gpu

VIOLATION = {(7, "GPU-a", "gpu_not_granted"): "a cause"}


def test_only_a_violation_that_every_reading_shows_stops_a_task():
    periods = limits.GracePeriods()
    readings = [(0, VIOLATION), (5, VIOLATION), (10, {}), (15, VIOLATION), (20, VIOLATION)]
    assert [periods.expired(seen, at) for at, seen in readings] == [{}] * 5
    assert periods.expired(VIOLATION, 25) == {7: "a cause"}


def test_a_task_over_its_gpu_memory_is_told_the_option_that_it_used(monkeypatch):
    monkeypatch.setattr(limits, "_is_same_process", lambda pid, gpu: True)
    identity = {"vendor": "nvidia", "number": 0, "uuid": "GPU-a", "type": "", "device_files": ()}
    held = Resources(gpus=0.25, gpu_memory=20 << 30)

    def messages(used):
        gpu = Gpu(**identity, memory=80 << 30, memory_by_pid={7: used << 30})
        return [cause.message for _, cause in limits.violations([gpu], ["GPU-a"], held, {7})]

    assert messages(21) == []
    assert messages(22)[0].endswith("of 20G (--gpu-memory 20G); ask for more with --gpu-memory")


def test_in_a_pid_namespace_a_process_must_have_the_gpu_open_to_be_blamed(monkeypatch):
    monkeypatch.setattr(limits, "_FIRST_PID_NAMESPACE", "not this one")
    identity = {"vendor": "nvidia", "number": 0, "uuid": "GPU-a", "type": ""}
    gpu = Gpu(**identity, device_files=("/dev/nvidia40",), memory_by_pid={os.getpid(): 1})
    assert list(limits.violations([gpu], [], Resources(), {os.getpid()})) == []
    with open("nvidia40", "w"):
        ((_, cause),) = limits.violations([gpu], [], Resources(), {os.getpid()})
    assert cause.code == "gpu_not_granted"
