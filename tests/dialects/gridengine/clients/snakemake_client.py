"""Exit 0 only if Snakemake's cluster-generic executor computes a right sum in three batch jobs.

Needs qsub and qdel on PATH, and a parallel environment named smp with two free slots.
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
    shell: "echo $(( $(cut -d' ' -f1 {input} | paste -sd+) )) $JOB_ID $NSLOTS > {output}"

rule square:
    output: "{n}.square"
    shell: "echo $(( {wildcards.n} * {wildcards.n} )) $JOB_ID > {output}"
"""
SUBMIT = "qsub -terse -cwd -V -j y -S /bin/bash -N smk.{rule} -pe smp {threads} -l h_rt=0:5:0"


def main():
    os.environ.pop("JOB_ID", None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        Path(work, "Snakefile").write_text(SNAKEFILE)
        subprocess.run(
            [sys.executable, "-m", "snakemake", "--quiet", "all", "--jobs", "2", "--cores", "2"]
            + ["--seconds-between-status-checks", "1", "--executor", "cluster-generic"]
            + ["--cluster-generic-submit-cmd", SUBMIT, "--cluster-generic-cancel-cmd", "qdel"],
            cwd=work,
            env={**os.environ, "XDG_CACHE_HOME": work},
            check=True,
            timeout=180,
        )
        total, last_job, slots = Path(work, "total").read_text().split()
        job_ids = {last_job} | {path.read_text().split()[1] for path in Path(work).glob("*.square")}
    print(f"sum={total} ran_in={sorted(job_ids)} slots={slots}")
    return (
        0
        if total == "25" and slots == "2" and len(job_ids) == 3 and all(map(str.isdigit, job_ids))
        else 1
    )


if __name__ == "__main__":
    sys.exit(main())
