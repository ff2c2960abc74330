"""How each scheduler is given work. A peer's library is imported only when that peer is chosen."""

import io
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from benchmarks.peers.work import STALL_SECONDS
from rota.dialects.command_links import link


def run(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} exited {done.returncode}: {done.stderr or done.stdout}")
    return done.stdout


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + STALL_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("the queue did not empty")
        time.sleep(0.2)


def square(number: int) -> int:
    return number * number


class Peer:
    """Creating one starts whatever its launcher has not."""

    launcher: tuple[str, ...] = ()  # run as LAUNCHER... --slots N COMMAND...
    needs: str | None = None  # a program or a module that rota does not install

    def __init__(self, slots: int) -> None:
        self.slots = slots

    def submit(self, script: Path, task: int) -> None:
        """Queue one job that runs `script task`."""
        raise NotImplementedError

    def submit_array(self, script: Path, count: int) -> None:
        """Queue tasks 1 to `count`, in as few requests as the peer allows."""
        for task in range(1, count + 1):
            self.submit(script, task)

    def settle(self) -> None:
        """Return once the peer itself holds every job to have ended."""

    def squares(self, count: int) -> list[int]:
        """By one remote call of `square` for each."""
        raise NotImplementedError


class Xargs(Peer):
    def __init__(self, slots: int) -> None:
        reader, self._pipe = os.pipe()
        subprocess.Popen(["xargs", "-P", str(slots), "-L", "1", "sh"], stdin=reader)

    def submit(self, script: Path, task: int) -> None:
        subprocess.run(["echo", script, str(task)], stdout=self._pipe, check=True)

    def submit_array(self, script: Path, count: int) -> None:
        with open(self._pipe, "w", closefd=False) as pipe:
            pipe.writelines(f"{script} {task}\n" for task in range(1, count + 1))


class CommandLinePeer(Peer):
    def submit_held(self, script: Path) -> str:
        """Returns the job's id."""
        raise NotImplementedError

    def listing(self) -> list[str]:
        """Returns a line for each job."""
        raise NotImplementedError

    def fill(self, script: Path, count: int) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.submit_held, [script] * count))

    def settle(self) -> None:
        wait_until(lambda: not self.listing())


class GridEngine(CommandLinePeer):
    launcher: tuple[str, ...] = ("with-gridengine", "--tuned")
    needs: str | None = "/usr/lib/gridengine/sge_qmaster"

    def words(self, script: Path, *options: str) -> list[str]:
        return ["-j", "y", "-o", str(script.parent), *options, str(script)]

    def submit(self, script: Path, task: int) -> None:
        run("qsub", *self.words(script), task)

    def submit_array(self, script: Path, count: int) -> None:
        run("qsub", *self.words(script, "-t", f"1-{count}"))

    def submit_held(self, script: Path) -> str:
        return run("qsub", *self.words(script, "-h", "-terse")).strip()

    def listing(self) -> list[str]:
        return run("qstat").splitlines()[2:]


class RotaCommands(GridEngine):
    launcher = ("with-rota",)
    needs = None

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        for dialect in ("gridengine", "slurm"):
            link(Path(os.get_exec_path()[0]), dialect)

    def fill(self, script: Path, count: int) -> None:
        """The same `qsub`, without a start of Python for each."""
        from rota.dialects.gridengine.commands import qsub

        with redirect_stdout(io.StringIO()):
            for _ in range(count):
                qsub.main(self.words(script, "-h", "-terse"))


class RotaPython(Peer):
    launcher = ("with-rota",)

    def __init__(self, slots: int) -> None:
        import rota

        super().__init__(slots)
        self.cluster = rota.connect()

    def submit(self, script: Path, task: int) -> None:
        self.cluster.submit([script, task], cwd=script.parent)

    def submit_array(self, script: Path, count: int) -> None:
        self.cluster.submit(script, array=f"1-{count}", cwd=script.parent)

    def submit_in_bulk(self, script: Path, count: int) -> None:
        commands = ([script, task] for task in range(1, count + 1))
        self.cluster.submit_many(commands, cwd=script.parent)

    def settle(self) -> None:
        wait_until(lambda: not self.cluster.records())

    def squares(self, count: int) -> list[int]:
        with self.cluster.executor() as pool:
            return list(pool.map(square, range(count)))


class Slurm(CommandLinePeer):
    launcher = ("with-slurm",)
    needs = "/usr/sbin/slurmctld"

    def submit(self, script: Path, task: int) -> None:
        run("sbatch", "-o", script.parent / "%j.out", script, task)

    def submit_array(self, script: Path, count: int) -> None:
        run("sbatch", "-o", script.parent / "%j.out", f"--array=1-{count}", script)

    def submit_held(self, script: Path) -> str:
        return run("sbatch", "-o", script.parent / "%j.out", "--hold", "--parsable", script).strip()

    def listing(self) -> list[str]:
        return run("squeue").splitlines()[1:]


class HyperQueue(Peer):
    needs = "hyperqueue"

    def __init__(self, slots: int) -> None:
        os.environ["TQDM_DISABLE"] = "1"
        import hyperqueue.cluster

        # The worker forks for each task, so it gets a process of its own, which stays small.
        folder = os.path.abspath("hq")
        ready, announce = os.pipe()
        if os.fork() == 0:
            with hyperqueue.cluster.LocalCluster(folder, hyperqueue.cluster.WorkerConfig(slots)):
                os.close(announce)
                while True:
                    signal.pause()
        os.close(announce)
        os.read(ready, 1)
        self._new_job = hyperqueue.Job
        self._client = hyperqueue.Client(folder)
        self._unfinished: list[Any] = []

    def _send(self, script: Path, tasks: range) -> None:
        job = self._new_job()
        for task in tasks:
            job.program([str(script), str(task)], stdout=f"{script.parent}/{task}.out", stderr=None)
        self._unfinished.append(self._client.submit(job))

    def submit(self, script: Path, task: int) -> None:
        self._send(script, range(task, task + 1))

    def submit_array(self, script: Path, count: int) -> None:
        self._send(script, range(1, count + 1))

    def settle(self) -> None:
        self._client.wait_for_jobs(self._unfinished)
        self._unfinished.clear()


class RayHead(Peer):
    """A job is a call of one actor, from a driver that leaves again."""

    launcher = ("with-ray", "--include-dashboard=false")
    _DRIVER = """
import ray, subprocess, sys

@ray.remote(name="runner", namespace="jobs", lifetime="detached", get_if_exists=True)
class Runner:
    def run(self, words):
        subprocess.call(words)

ray.init("auto")
ray.get(Runner.remote().run.remote(sys.argv[1:]))
"""

    def submit(self, script: Path, task: int) -> None:
        run(sys.executable, "-c", self._DRIVER, script, task)


class RayTasks(Peer):
    def __init__(self, slots: int) -> None:
        import ray

        def execute(script: Path, task: int) -> None:
            with open(script.parent / f"{task}.out", "w") as output:
                subprocess.run([script, str(task)], stdout=output, stderr=output, check=True)

        ray.init(
            "local",
            num_cpus=slots,
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=os.path.abspath("ray"),
        )
        self._ray: Any = ray
        self._execute = self._ray.remote(execute)
        self._unfinished: list[Any] = []

    def submit(self, script: Path, task: int) -> None:
        self._unfinished.append(self._execute.remote(script, task))

    def settle(self) -> None:
        self._ray.get(self._unfinished)
        self._unfinished.clear()

    def squares(self, count: int) -> list[int]:
        call = self._ray.remote(lambda number: number * number).remote
        return list(self._ray.get([call(number) for number in range(count)]))


class RayJobs(Peer):
    launcher = ("with-ray", "--include-dashboard=true")
    _ADDRESS = "http://127.0.0.1:8265"

    def __init__(self, slots: int) -> None:
        from ray.job_submission import JobSubmissionClient

        self._client = JobSubmissionClient(self._ADDRESS)

    def submit(self, script: Path, task: int) -> None:
        self._client.submit_job(entrypoint=f"{script} {task}", entrypoint_num_cpus=1)

    def settle(self) -> None:
        def have_ended() -> bool:
            jobs = self._client.list_jobs()
            return all(job.status.is_terminal() for job in jobs if job.submission_id)

        wait_until(have_ended)


PEERS: dict[str, type[Peer]] = {
    "xargs": Xargs,
    "rota": RotaCommands,
    "rota-python": RotaPython,
    "hyperqueue": HyperQueue,
    "ray-head": RayHead,
    "ray-tasks": RayTasks,
    "ray-jobs": RayJobs,
    "slurm": Slurm,
    "gridengine": GridEngine,
}
