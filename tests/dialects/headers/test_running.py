"""Runs PBS and LSF scripts on a real cluster."""

import os
import shlex
from pathlib import Path

import pytest

from tests.support.cluster import ROTA
from tests.support.programs import needs


def run(cluster, text):
    Path("job.sh").write_text(f"#!/bin/bash\n{text}\n")
    job = cluster.api.submit(["job.sh"])
    assert job.wait(timeout=90).state == "succeeded", cluster.rota("logs", job.id).stdout
    return job.id


def variables_in(path):
    return dict(line.partition("=")[::2] for line in Path(path).read_text().splitlines())


def test_a_pbs_array_starts_at_home_with_its_variables_and_files(cluster, home):
    job = run(
        cluster,
        "#PBS -N sim -t 3-4 -l nodes=1:ppn=2:gpus=1,walltime=10:00\n"
        "env; echo oops >&2; echo FILES=$(cat $PBS_NODEFILE $PBS_GPUFILE)",
    )
    found, host = variables_in(f"sim.o{job}-4"), os.uname().nodename
    expected = {
        "PWD": str(home), "PBS_O_WORKDIR": os.getcwd(), "PBS_JOBID": f"{job}[4]",
        "PBS_JOBNAME": "sim", "PBS_ARRAYID": "4", "PBS_ARRAY_INDEX": "4", "PBS_NP": "2",
        "PBS_NUM_NODES": "1", "PBS_NUM_PPN": "2", "NCPUS": "2", "PBS_WALLTIME": "600",
        "PBS_QUEUE": found["ROTA_QUEUE"], "FILES": f"{host} {host} {host}-gpu0",
    }  # fmt: skip
    assert {name: found.get(name) for name in expected} == expected
    assert Path(f"sim.e{job}-3").read_text() == "oops\n"


def test_an_lsf_job_has_its_variables_and_waits_for_a_job_by_name(cluster):
    Path("in.2").write_text("INPUT=read\n")
    Path("kept").write_text("old\n")
    Path("out.2").write_text("OLD=1\n")
    first = run(cluster, "#BSUB -J lsf-first -o kept\necho $LSB_JOBID $LSB_JOBINDEX")
    assert Path("kept").read_text() == f"old\n{first} 0\n"
    job = run(
        cluster,
        "#BSUB -J next[2] -n 3 -w done(lsf-fir*) -i in.%I -oo out.%I\n"
        "env; cat; echo FILE=$(cat $LSB_DJOB_HOSTFILE)",
    )
    found = variables_in("out.2")
    host = found["ROTA_HOST"]
    expected = {
        "PWD": os.getcwd(), "LS_SUBCWD": os.getcwd(), "LSB_JOBID": job, "LSB_JOBINDEX": "2",
        "LSB_JOBNAME": "next[2]", "LSB_DJOB_NUMPROC": "3", "LSB_MCPU_HOSTS": f"{host} 3",
        "LSB_HOSTS": " ".join([host] * 3), "FILE": " ".join([host] * 3), "INPUT": "read",
        "OLD": None,
    }  # fmt: skip
    assert {name: found.get(name) for name in expected} == expected


def test_a_job_from_inside_a_pbs_job_inherits_none_of_its_variables(cluster, home):
    run(
        cluster,
        "#PBS -J 1-1 -l select=1:ncpus=2:ompthreads=7 -v KEPT=1 -d .\n"
        f"{shlex.join(ROTA)} run env > inner",
    )
    found = variables_in("inner")
    assert (found["KEPT"], found["OMP_NUM_THREADS"]) == ("1", "1")
    assert [name for name in found if name.startswith(("PBS_", "NCPUS", "HYDRA_HOST"))] == []


@needs("mpirun")
@pytest.mark.parametrize(
    ("line", "host_file", "ranks"),
    [
        ("#PBS -j oe -o log -l nodes=1:ppn=3", "PBS_NODEFILE", 3),
        ("#PBS -j oe -o log -l select=2:ncpus=2:mpiprocs=1", "PBS_NODEFILE", 2),
        ("#BSUB -o log -n 3", "LSB_DJOB_HOSTFILE", 3),
    ],
)
def test_mpirun_starts_a_process_for_each_line_of_the_host_file(
    cluster, home, line, host_file, ranks
):
    mpirun = "mpirun --allow-run-as-root"
    size = "printenv OMPI_COMM_WORLD_SIZE"
    run(cluster, f"{line}\n{mpirun} {size}\n{mpirun} -machinefile ${host_file} {size}")
    assert Path("log").read_text().split() == [str(ranks)] * ranks * 2
