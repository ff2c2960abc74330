"""Upgrades a live cluster in place, as the manual says, from an earlier commit to this checkout."""

import io
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
from pathlib import Path

from tests.support.waiting import until

CHECKOUT = Path(__file__).parents[1]
SOURCE = ("rota", "actors", "policies")

# Every job that runs across the upgrade says that it has started, and then waits for `go`.
GATED = "touch {0}/started-{1}; until [ -e {0}/go ]; do sleep 0.1; done; "
RAY_DRIVER = """
import os, subprocess, sys, ray
ray.init()
subprocess.run(sys.argv[1] + "true", shell=True)
print(ray.get(ray.remote(max_calls=1)(lambda: "from ray").remote()))
"""
SUBMIT_FUNCTIONS = """
import rota
cluster = rota.connect()
job = cluster.job(1)
done = cluster.submit(lambda *given: given, args=(job, job.record(), cluster.records()))
done.result()
print(done.id, cluster.submit(lambda job: job.state, args=(done,), hold=True).id)
"""
READ_RESULTS = """
import sys, rota
done, held = map(rota.connect().job, sys.argv[1:])
job, record, records = done.result()
print(job.state, record.id, records[0].id, held.result())
"""


class Installation:
    """A Python that has the checkout's dependencies, and a copy of rota that can be replaced."""

    def __init__(self, folder):
        self.code, self.work = folder / "code", folder / "work"
        self.work.mkdir()
        venv.create(folder / "venv", symlinks=True)
        (packages,) = (folder / "venv").glob("lib/*/site-packages")
        (packages / "rota.pth").write_text(f"{self.code}\n{sysconfig.get_path('purelib')}\n")
        self.python = str(folder / "venv/bin/python")
        self.variables = os.environ | {"ROTA_HOME": str(folder / "cluster"), "HOME": str(folder)}
        self.variables["PATH"] = f"{folder}/venv/bin:{os.environ['PATH']}"

    def install_commit(self, commit):
        archive = subprocess.check_output(["git", "archive", commit, *SOURCE], cwd=CHECKOUT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(self.code)

    def install_checkout(self):
        shutil.rmtree(self.code)
        for name in SOURCE:
            shutil.copytree(CHECKOUT / name, self.code / name, symlinks=True)

    def run(self, *words):
        return subprocess.check_output(words, cwd=self.work, env=self.variables, text=True).strip()

    def rota(self, *words):
        return self.run(self.python, "-m", "rota", *words)


def check(what, found, expected):
    print(f"{what}: {'ok' if found == expected else f'{found!r}, not {expected!r}'}")
    return found == expected


def upgrade(site, commit):
    work, rota = site.work, site.rota
    site.install_commit(commit)
    rota("start", "--cpus", "8", "--memory", "8G")
    rota("gridengine", "link", "bin")
    (work / "in.txt").write_text("staged")
    (work / "job.sh").write_text(f"#$ -cwd -N old\n{GATED.format(work, 'qsub')} echo $JOB_NAME\n")
    (work / "driver.py").write_text(RAY_DRIVER)

    plain = rota("submit", "--shell", GATED.format(work, "plain") + "echo plain")
    staging = "--stage-in", "in.txt", "--stage-out", "out.txt"
    staged = rota("submit", *staging, "--shell", GATED.format(work, "staged") + "cp in.txt out.txt")
    with_ray = rota("submit", "--ray", "driver.py", GATED.format(work, "ray"))
    from_qsub = site.run("bin/qsub", "-terse", "job.sh")
    waiting = site.run("bin/qsub", "-terse", "-hold_jid", plain, "job.sh")
    array = rota("submit", "--after", plain, "--sweep", "n=a,b", "echo", "{n}")
    done, held = site.run(site.python, "-c", SUBMIT_FUNCTIONS).split()
    until(lambda: len(list(work.glob("started-*"))) == 4, timeout=120)

    rota("stop")
    site.install_checkout()
    rota("start")
    running = rota("jobs", "--state", "running", "--json").count('"running"')
    listed = site.run("bin/qstat").count(" old ")
    (work / "go").touch()
    rota("release", held)
    rota("wait", "--timeout", "3m", plain, staged, with_ray, from_qsub, waiting, array, held)
    results = site.run(site.python, "-c", READ_RESULTS, done, held)
    return all([
        check("Jobs that were running are taken up", running, 4),
        check("Links to qstat still work", listed, 2),
        check("A plain job", rota("logs", plain), "plain"),
        check("A staged job", (work / "out.txt").read_text(), "staged"),
        check("A Ray job", rota("logs", with_ray).splitlines()[-1], "from ray"),
        check("A job from qsub that ran", (work / f"old.o{from_qsub}").read_text(), "old\n"),
        check("A job from qsub that waited", (work / f"old.o{waiting}").read_text(), "old\n"),
        check("A sweep that waited", rota("logs", f"{array}.2"), "b"),
        check("Pickled calls and results", results, "succeeded 1 1 succeeded"),
    ])  # fmt: skip


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: scripts/check-upgrade COMMIT")
    with tempfile.TemporaryDirectory(prefix="rota-upgrade-") as name:
        installation = Installation(Path(name))
        try:
            is_whole = upgrade(installation, sys.argv[1])
        except BaseException:
            print(installation.rota("jobs", "--all"))
            raise
        finally:
            installation.rota("stop", "--kill")
    sys.exit(not is_whole)
