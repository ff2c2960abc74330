"""A function as a job of its own."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import rota


def test_a_function_outlives_its_client_and_another_process_gets_its_result(cluster):
    Path("own").mkdir()
    Path("own/beside.py").write_text("def scale(x): return 2 * x")
    Path("beside.py").write_text("def scale(x): return 0")
    Path("own/client.py").write_text(
        "import os, beside, rota\n"
        "def train(x, *, y): print('log'); return beside.scale(x) + y, os.environ['ROTA_GPUS']\n"
        "print(rota.connect().submit(train, args=[20], kwargs={'y': 2}, gpus=1, hold=True).id)"
    )
    told = subprocess.check_output([sys.executable, "own/client.py"], env=os.environ | cluster.env)
    job = cluster.api.job(int(told))
    with pytest.raises(TimeoutError):
        job.result(timeout=0)
    job.release()
    assert (job.result(), job.logs(), job.record().name) == ((42, "1"), "log\n", "train")


def test_an_exception_comes_back_with_its_traceback(cluster):
    job = cluster.api.submit(lambda: {}["missing"])
    with pytest.raises(KeyError, match="missing") as raised:
        job.result()
    assert "<lambda>" in str(raised.value.__cause__)
    assert (job.state, "KeyError" in job.logs()) == ("failed", True)


def test_a_job_with_no_result_says_why(cluster):
    died, cancelled = cluster.api.submit(os._exit, args=[1]), cluster.api.submit(print, hold=True)
    cancelled.cancel()
    for job, told in ((died, "exited with status 1"), (cancelled, "cancelled")):
        with pytest.raises(rota.JobFailed, match=told):
            job.result()
    with pytest.raises(rota.Refused, match="not a function"):
        cluster.api.submit("true").result()
    with pytest.raises(rota.Invalid, match="cannot be pickled"):
        cluster.api.submit(print, args=[threading.Lock()])


def test_a_staged_array_of_a_function_gives_a_list(cluster):
    Path("data").write_text("text ")
    job = cluster.api.submit(
        lambda: Path("data").read_text() + os.environ["ROTA_TASK_ID"], array="1-2", stage_in="data"
    )
    assert job.result() == ["text 1", "text 2"]
