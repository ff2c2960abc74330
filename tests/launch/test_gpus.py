"""A real Ray and a real cluster, which both find their GPUs in the stand-in for NVML."""

from pathlib import Path

import pynvml
import pytest

from tests.support.fake_nvml import FakeDriver, card, error, mig_instance, uuid
from tests.support.waiting import until


@pytest.mark.slow
def test_a_host_with_a_lost_card_offers_the_rest_and_its_mig_instances(own_cluster, tmp_path):
    driver, lost = FakeDriver(tmp_path / "driver"), error(pynvml.NVML_ERROR_GPU_IS_LOST)
    first, partitioned = card(0, handle=lost), card(2, instances=[mig_instance(1), mig_instance(2)])
    driver.set(first, card(1), partitioned)
    own_cluster.env |= driver.variables
    assert "3 GPUs" in own_cluster.rota("start", "--cpus", 2).stderr

    def visible(*options):
        return own_cluster.rota("run", *options, "--shell", "echo $CUDA_VISIBLE_DEVICES").stdout

    assert visible("--gpus", 1) == f"{uuid(1)}\n"
    assert visible("--gpus", 1, "--gpu-type", "1g.10gb") == f"{uuid(1, 'MIG')}\n"
    by_memory = "--gpu-memory", "20G", "--gpu-type", "h100,a100"
    assert own_cluster.rota("run", *by_memory, "printenv", "ROTA_GPUS").stdout == "0.25\n"

    driver.set(first, card(1, percent=lost), partitioned)
    note = "out of service: NVML reports: GPU is lost"
    until(lambda: note in own_cluster.rota("hosts").stdout)
    wide = own_cluster.submit("--gpus", 3, "true")
    assert visible("--gpus", 1) == f"{uuid(1, 'MIG')}\n"
    assert "1 GPU out of service" in own_cluster.rota("why", wide.id).stdout
    driver.set(first, card(1), partitioned)
    assert wide.wait().state == "succeeded"

    # A task that leaves a measured GPU idle is warned, and stopped once the site asks for that.
    config = "execution: {sample_interval: 1s}\njobs: {idle_gpus: {warn_after: 1s%s}}"
    Path("rota.yaml").write_text(config % "")
    own_cluster.apply_config("rota.yaml")
    unmeasured = own_cluster.submit("--gpus", 1, "--gpu-type", "1g.10gb", "sleep", 600)
    idle = own_cluster.submit("--gpu-memory", "20G", "sleep", 600)
    until(lambda: "idle for 1s or more" in own_cluster.rota("jobs", idle.id).stdout)
    Path("rota.yaml").write_text(config % ", stop_after: 2s")
    own_cluster.apply_config("rota.yaml")
    assert (idle.wait().reason, idle.state, unmeasured.state) == ("idle_gpu", "failed", "running")
    assert "idle" in idle.logs()
