"""Somebody at one machine, who keeps a diary of all that they ask of rota.

Run there, it reads `STORY NUMBER TASKS` lines and acts each out at once.
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random

import rota
from tests.chaos.evidence import DIARY, MARKS, Control, Printed, Request, append, await_line
from tests.chaos.stories import STORIES

TASK = Path(__file__).with_name("task.sh")
_PAUSE = 0.5
_WAIT_FOR_START = 60.0
_OUT_OF_REACH = ("has not answered", "is not running")


class User:
    def __init__(self, cluster, story, number):
        self.random = Random(number)
        self._cluster, self._story = cluster, story
        self._labels = (f"{story}-{number}-{each}" for each in count(1))

    def submit(self, seconds, manner="plain", *, by="python", **asked):
        """Tries until an id is printed. A try that got no answer may have made a job too."""
        send = {"python": self._call, "command": self._command, "qsub": self._qsub}[by]
        while True:
            request = Request(next(self._labels), **asked)
            append(DIARY, request)
            with suppress(rota.Unreachable):
                job = int(send(request, [str(TASK), request.label, f"{seconds:.3f}", manner]))
                append(DIARY, Printed(request.label, job))
                return job
            time.sleep(_PAUSE)

    def control(self, action, job):
        append(DIARY, Control(action, job, time.time()))
        while True:
            with suppress(rota.Unreachable):
                return getattr(rota.Job(self._cluster, str(job)), action)()
            time.sleep(_PAUSE)

    def await_start(self, job):
        """For a while at most, since the job may be lost or far back in the queue."""
        await_line(MARKS, rf"^\S+ {job} ", _WAIT_FOR_START, from_start=True)

    def pause(self, longest):
        time.sleep(self.random.uniform(0, longest))

    def _options(self, request):
        options = {
            "name": self._story,
            "stdout": "output",
            "array": request.tasks > 1 and f"1-{request.tasks}",
            "hosts": request.hosts > 1 and request.hosts,
            "each_host": request.hosts > 1,
        }
        for name in ("cpus", "retries", "hold", "after", "after_any", "after_each"):
            options[name] = getattr(request, name)
        return {name: value for name, value in options.items() if value}

    def _call(self, request, words):
        return self._cluster.submit(words, **self._options(request)).id

    def _command(self, request, words):
        flags = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in self._options(request).items()
        ]
        return _printed("rota", "submit", *flags, *words)

    def _qsub(self, request, words):
        flags = ["-terse", "-cwd", "-j", "y", "-o", "output", "-N", self._story]
        return _printed("bin/qsub", *flags, "-r", "y" if request.may_rerun else "n", *words)


def _printed(*words):
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode and any(each in done.stderr for each in _OUT_OF_REACH):
        raise rota.Unreachable(done.stderr)
    assert done.returncode == 0, done.stderr
    return done.stdout


def main():
    cluster, acts = rota.Cluster(), []
    with ThreadPoolExecutor(max_workers=32) as pool:
        for line in sys.stdin:
            story, number, tasks = line.split()
            acts.append(pool.submit(STORIES[story], User(cluster, story, int(number)), int(tasks)))
    for act in acts:
        act.result()


if __name__ == "__main__":
    main()
