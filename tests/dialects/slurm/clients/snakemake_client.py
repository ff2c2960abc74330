"""Exit 0 only if Snakemake's slurm executor computes a right sum in three batch jobs, and sees a fourth fail.

Needs sbatch, srun, sacct, sacctmgr, sinfo and scontrol on PATH, and a node with two free CPUs and 2G.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SNAKEFILE = r"""
rule total:
    input: "3.square", "4.square"
    output: "total"
    threads: 2
    shell: "echo $(( $(cut -d' ' -f1 {input} | paste -sd+) )) $SLURM_JOB_ID $SLURM_CPUS_PER_TASK > {output}"

rule square:
    output: "{n}.square"
    shell: "echo $(( {wildcards.n} * {wildcards.n} )) $SLURM_JOB_ID > {output}"

rule broken:
    output: "broken"
    shell: "exit 1"
"""


def snakemake(work, target):
    return subprocess.run(
        [
            sys.executable,
            "-m",
            "snakemake",
            target,
            "--executor",
            "slurm",
            "--jobs",
            "2",
            "--cores",
            "2",
        ]
        + ["--seconds-between-status-checks", "1", "--slurm-init-seconds-before-status-checks", "1"]
        + ["--default-resources", "runtime=5", "mem_mb=500"],
        cwd=work,
        env={**os.environ, "XDG_CACHE_HOME": work},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=180,
    )


def main():
    os.environ.pop("SLURM_JOB_ID", None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        Path(work, "Snakefile").write_text(SNAKEFILE)
        run = snakemake(work, "total")
        if run.returncode:
            return run.stdout
        total, last_job, cpus = Path(work, "total").read_text().split()
        job_ids = {last_job} | {path.read_text().split()[1] for path in Path(work).glob("*.square")}
        saw_failure = "SLURM status is: 'FAILED'" in snakemake(work, "broken").stdout
    print(f"sum={total} ran_in={sorted(job_ids)} cpus={cpus} saw_failure={saw_failure}")
    right_ids = len(job_ids) == 3 and all(map(str.isdigit, job_ids))
    return 0 if total == "25" and cpus == "2" and right_ids and saw_failure else 1


if __name__ == "__main__":
    sys.exit(main())
