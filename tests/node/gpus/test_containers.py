"""Real Apptainer and Podman, with the documented commands and stand-in GPUs."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from rota.model.jobs.kinds import Container, Kinds
from rota.model.jobs.request import Resources
from tests.support.fake_nvml import uuid
from tests.support.machines import PROJECT
from tests.support.programs import needs, podman_wrapper, shell_only_root
from tests.support.waiting import gated, is_alive, lines, pid_in, until

SECOND_GPU = {"resources": Resources(gpus=1), "gpus": ("1",)}


def in_container(image, wrapper):
    return Kinds(container=Container(os.fsencode(image), wrapper))


@needs("apptainer")
def test_apptainer_runs_a_script_with_the_jobs_gpus_and_ends_with_the_job(
    gpu_keeper, driver, tmp_path
):
    image, page = tmp_path / "image.sif", (PROJECT / "docs/job-types.md").read_text()
    root = shell_only_root(tmp_path / "root", "/bin/sleep")
    subprocess.run(["apptainer", "-q", "build", image, root], check=True)
    wrapper = re.search(r"container: (apptainer .*)", page)[1]
    wrapper = wrapper.replace("exec", "exec --userns --cleanenv")  # It then needs no privilege.
    # Apptainer looks for the driver's libraries in the output of `ldconfig -p`.
    library = f"{driver.variables['LD_LIBRARY_PATH']}/libcuda.so.1"
    Path("ldconfig").write_text(f"#!/bin/sh\necho '\tlibcuda.so.1 (libc6,x86-64) => {library}'")
    Path("ldconfig").chmod(0o755)
    options = {
        "kinds": in_container(image, wrapper),
        "variables": {b"PATH": os.fsencode(f"{os.getcwd()}:{os.environ['PATH']}")},
    }

    script = b"[ -e /usr/lib/os-release ] || cd /.singularity.d/libs\n"
    script += b'echo "gpus=$CUDA_VISIBLE_DEVICES" libcuda.so.[1] >"$OLDPWD/seen"; exit 5'
    for grant, seen in [(SECOND_GPU, f"gpus={uuid(1)} libcuda.so.1"), ({}, "gpus= libcuda.so.[1]")]:
        report = gpu_keeper.run(["job.sh"], script=script, **options, **grant)
        assert (report.exit_code, lines("seen")) == (5, [seen]), lines(f"rota-{report.attempt}.out")

    attempt = gpu_keeper.start(gated("a"), **options)
    pid = pid_in("a.started")
    until(lambda: pid in [process.pid for process in gpu_keeper.inspect(attempt).processes])
    assert (gpu_keeper.stop(attempt).cause.code, is_alive(pid)) == ("stopped", False)


@needs("podman", "crun")
@pytest.mark.skipif(os.getuid() != 0, reason="needs root, or a Podman that is set up for this user")
def test_podman_gets_only_the_jobs_gpu_through_cdi(gpu_keeper, tmp_path):
    def device(number):
        node = {"path": f"/dev/nvidia{number}", "type": "c", "major": 1, "minor": 3}
        return {
            "name": uuid(number),
            "containerEdits": {"deviceNodes": [node | {"hostPath": "/dev/null"}]},
        }

    spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [device(0), device(1)]}
    Path("nvidia.json").write_text(json.dumps(spec))
    wrapper = podman_wrapper(
        "mount -t tmpfs none /run && mkdir /run/cdi && cp nvidia.json /run/cdi"
    )
    kinds = in_container(shell_only_root(tmp_path / "root"), wrapper)
    gpu_keeper.run("echo $CUDA_VISIBLE_DEVICES /dev/nvidia* >seen", kinds=kinds, **SECOND_GPU)
    assert lines("seen") == [f"{uuid(1)} /dev/nvidia1"], lines("rota-1.out")
