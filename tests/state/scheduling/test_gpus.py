import pytest

from rota.model.cluster.ray_capacity import Lease
from rota.model.cluster.usage import GpuLoad
from rota.model.errors import Refused
from rota.model.messages.events import LeaseChanged


def devices(host):
    return [order.gpus for order, _ in host.running.values()]


def test_fractions_fill_one_device_before_the_next(scenario):
    host = scenario.add_host(cpus=9, gpus="01")
    for share in (0.7, 0.5, 0.3, 0.6, 1, 0.5):
        scenario.submit(gpus=share, time=60)
    assert scenario.running == ["1", "2", "3", "6"]
    assert devices(host) == [("0",), ("1",), ("0",), ("1",)]


def test_a_type_is_matched_by_whole_words(scenario):
    host = scenario.add_host(cpus=9, gpus={"0": "NVIDIA A100-SXM4-80GB", "1": "NVIDIA A10"})
    scenario.submit(gpus=1, gpu_type="a10"), scenario.submit(gpus=1, gpu_type="A100 80gb")
    assert devices(host) == [("1",), ("0",)]
    with pytest.raises(Refused, match="type h100, but the hosts have only NVIDIA A10, NVIDIA A100"):
        scenario.submit(gpus=1, gpu_type="h100")
    with pytest.raises(Refused, match="--gpu-type needs --gpus"):
        scenario.submit(gpu_type="a10")


def test_a_device_in_use_outside_rota_is_skipped_until_it_is_free(scenario):
    host = scenario.add_host(cpus=9, gpus="01")
    host.report_load([GpuLoad("0", "GPU-0", "", 50, 0, 0, outside_pids=(77,))])
    scenario.deliver()
    scenario.submit(gpus=1, array="1-2")
    assert devices(host) == [("1",)]
    assert "1 GPU in use outside rota" in scenario.reason(1).message
    host.report_load()
    scenario.deliver()
    assert devices(host) == [("1",), ("0",)]


def test_a_failed_gpu_is_skipped_and_its_host_stays_in(scenario):
    host = scenario.add_host(cpus=9, gpus="01")
    host.report_load([GpuLoad("0", "GPU-0", "", None, None, None, fault="it is lost")])
    scenario.deliver()
    scenario.submit(gpus=1, array="1-2"), scenario.submit()
    assert devices(host) == [("1",), ()]
    assert "1 GPU out of service" in scenario.reason(1).message
    host.report_load()
    scenario.deliver()
    assert devices(host) == [("1",), (), ("0",)]


def test_if_ray_has_leased_the_failed_gpu_rota_asks_for_the_others(scenario):
    scenario.learn(LeaseChanged("node", Lease(1, frozenset("0"))))
    host = scenario.add_host(cpus=4, gpus="01")
    host.report_load([GpuLoad("0", "GPU-0", "", None, None, None, fault="it is lost")])
    scenario.deliver()
    scenario.submit(gpus=1)
    assert scenario.state.demand({}, None, scenario.now).by_host["node"].gpus == 2
