"""What `sbatch`, `srun` and `salloc` do beyond the conformance suite."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.imports import modules_loaded_by
from tests.support.programs import EXAMPLES, needs
from tests.support.terminal import Terminal
from tests.support.waiting import until


def finish(s, options, body):
    script = f"#!/bin/bash\n{body}\n"
    return s(f"sbatch --parsable --wait {options}", stdin=script, status=None).stdout.strip()


def test_rota_submit_gives_a_slurm_script_its_variables_log_and_srun(cluster):
    Path("job.sh").write_text(
        "#!/bin/sh\n#SBATCH -n 2 -J fit -o %x-%j.log --export=NONE\n"
        "srun sh -c 'echo $SLURM_NTASKS $SLURM_JOB_NAME \"[$ROTA_TEST]\"'\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROTA_TEST", "inherited")
        job = cluster.submit("job.sh")
    assert job.wait().state == "succeeded"
    assert job.logs() == Path(f"fit-{job.id}.log").read_text() == "2 fit []\n" * 2


def test_another_clusters_log_of_the_same_name_is_kept(s, cluster):
    job = s("sbatch --parsable --hold --wrap 'echo new'").stdout.strip()
    Path(f"slurm-{job}.out").write_text("old\n")
    cluster.api.job(job).release()
    cluster.api.wait([job])
    assert sorted(path.read_text() for path in Path().glob("slurm-*")) == ["new\n", "old\n"]


def test_the_tasks_of_an_array_do_not_empty_the_log_that_they_share(s):
    finish(s, "-a 1-3%1 -o logs/all", "echo $SLURM_ARRAY_TASK_ID")
    assert Path("logs/all").read_text() == "1\n2\n3\n"


def test_rota_logs_finds_the_files_of_tasks_by_their_own_ids(s, cluster):
    job = finish(s, "-a 0,2 -o %6j.log", "echo $SLURM_JOB_ID")
    assert cluster.api.job(job).logs().split() == [str(int(job) + 1), str(int(job) + 3)]


def test_a_job_submitted_from_a_job_has_none_of_its_variables(s):
    inner = "sbatch -Q --wait -o inner --wrap 'env | grep -c -e ^SLURM_ARRAY -e ^SLURM_NTASKS'"
    finish(s, "-a 1 -n 2", f"srun -n 1 {inner}")
    assert Path("inner").read_text() == "0\n"


def test_a_missing_folder_fails_the_job_so_that_no_tool_waits_for_ever(s, cluster):
    done = s("sbatch --parsable --wait -D absent --wrap true", status=1)
    assert "there is no folder" in done.stderr
    assert cluster.api.job(done.stdout.strip()).state == "failed"


def test_sbatch_refuses_a_script_that_is_only_for_another_scheduler(s):
    script = "#!/bin/sh\n#PBS -l nodes=2\ntrue\n"
    assert "sbatch:2: sbatch reads no #PBS lines" in s("sbatch", 1, stdin=script).stderr
    assert s("sbatch --ignore-pbs", stdin=script).stderr == ""


def test_a_warning_signal_without_a_time_limit_does_not_stop_a_job(s):
    """Nextflow gives every job one."""
    assert "--signal has no effect" in s("sbatch -W --signal B:USR2@30 --wrap true").stderr


def test_a_step_warns_once_of_the_options_that_only_a_job_has(s):
    finish(s, "-o log", "srun --mem=1G --cpu-bind=none -p x nosuch; echo $?")
    warning, error, status = Path("log").read_text().splitlines()
    assert warning == "srun: warning: --mem, --cpu-bind, --partition have no effect in rota"
    assert (error.endswith("cannot run nosuch: No such file or directory"), status) == (True, "2")


def test_a_step_goes_by_the_variables_that_its_script_has_exported(s):
    report = "sh -c 'echo $SLURM_NTASKS $OMP_NUM_THREADS $SLURM_CPUS_ON_NODE $SLURM_JOB_NAME'"
    body = f"export SLURM_NTASKS=1 OMP_NUM_THREADS=4; srun {report}; srun -c 1 -J own {report}"
    finish(s, "-n 4 -J job -o log", body)
    assert Path("log").read_text() == "1 4 4 job\n1 4 1 own\n"


def test_a_whole_node_counts_as_all_the_tasks_that_fit_but_srun_starts_one(s):
    finish(s, "--exclusive -c 2 -o log", "srun echo $SLURM_TASKS_PER_NODE")
    assert Path("log").read_text() == "2\n"


def test_wait_kills_the_tasks_that_outlive_the_first(s):
    finish(s, "-n 2 -o log", "srun -W 1 sh -c 'exec sleep $((SLURM_PROCID * 600))' 2>&-; echo $?")
    assert Path("log").read_text() == "137\n"


def test_what_a_job_leaves_in_its_submitters_own_tmpdir_is_kept(s, monkeypatch):
    os.mkdir("mine")
    monkeypatch.setenv("TMPDIR", os.path.abspath("mine"))
    finish(s, "", "touch $TMPDIR/result")
    assert os.listdir("mine") == ["result"]


def test_background_steps_each_get_their_own_gpu(s):
    rank = "echo $CUDA_VISIBLE_DEVICES >> seen; until [ $(wc -l < seen) = 2 ]; do sleep 0.05; done"
    finish(s, "-n 2 --gres=gpu:2", f"srun -n 1 --gres=gpu:1 sh -c '{rank}' &\n" * 2 + "wait")
    assert sorted(Path("seen").read_text().split()) == ["0", "1"]


def test_srun_pty_gives_a_shell_in_a_new_job(on_path, cluster):
    terminal = Terminal(["srun", "--pty", "-c", "2", "sh"])
    terminal.expect("ready> ")
    terminal.resize(40, 100)
    terminal.type("until [ \"$(stty size)\" = '40 100' ]; do sleep 0.05; done; echo size-$?\n")
    terminal.expect("size-0")
    terminal.type("sh -c 'echo going-$?; exec sleep 600'\n")
    terminal.expect("going-0")
    terminal.type("\x03")
    terminal.expect("ready> ")
    terminal.type("echo cpus-$SLURM_CPUS_ON_NODE; exit 3\n")
    terminal.expect("cpus-2")
    assert terminal.process.wait() == 3
    terminal.close()
    assert cluster.api.jobs() == []


def test_salloc_says_when_its_job_is_taken_away_and_ends_its_command(on_path, cluster):
    process = subprocess.Popen(["salloc", "sleep", "600"], stderr=subprocess.PIPE, text=True)
    job = process.stderr.readline().split()[-1]
    cluster.api.job(job).cancel()
    assert f"Job allocation {job} has been revoked" in process.communicate()[1]
    assert process.returncode == 143


def test_srun_outside_a_job_passes_a_signal_on(on_path):
    rank = "trap 'echo caught; exit 7' USR1; echo up; while :; do sleep 0.05; done 2>&-"
    process = subprocess.Popen(["srun", "sh", "-c", rank], stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "up\n"
    process.send_signal(signal.SIGUSR1)
    assert (process.communicate()[0], process.returncode) == ("caught\n", 7)


def test_an_interrupted_srun_leaves_no_job_in_the_queue(s, cluster):
    process = subprocess.Popen(["srun", "--begin=now+1hour", "true"], stderr=subprocess.PIPE)
    assert b"queued and waiting" in process.stderr.readline()
    process.terminate()
    process.communicate()
    until(lambda: cluster.api.jobs() == [])


@needs("mpirun", "mpicc")
def test_an_mpi_program_has_one_world_under_mpirun_and_under_srun(s, monkeypatch):
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(name, "1")
    subprocess.run(["mpicc", EXAMPLES / "ranks.c", "-o", "ranks"], check=True)
    ranks = "srun --mpi=pmix printenv SLURM_PROCID | sort"
    finish(s, "-n 3 -o log", f"mpirun ./ranks 0; srun ranks 0; srun -n 1 ./ranks 0; {ranks}")
    log = Path("log").read_text()
    assert re.findall(r"\d of (\d) on", log) == ["3"] * 6 + ["1"]
    assert log.splitlines()[-3:] == ["0", "1", "2"]
    finish(s, "-n 2 -c 2 -o log", "mpirun printenv OMP_NUM_THREADS")
    assert Path("log").read_text() == "2\n2\n"


def test_sbatch_imports_nothing_that_is_slow_to_load(on_path, linked):
    script = "#!/bin/sh\n#SBATCH -n 2 -t 5 --mem=1G\n"
    loaded = modules_loaded_by(linked / "sbatch", "-H", "-o", os.devnull, input=script)
    assert not loaded & {"argparse", "typing", "dataclasses", "pathlib", "subprocess", "socket"}
