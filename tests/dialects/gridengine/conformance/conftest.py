"""Black-box fixtures for a Grid Engine-compatible command set.

The tests need only the q* commands on PATH and an otherwise idle cluster with one host, a queue
all.q with 4 slots (shell_start_mode unix_behavior), and the parallel environments smp and mpi.
They share those slots, so run them one at a time, as a user who may disable the queue.
CONFORMANCE_TIMEOUT (seconds, default 45) bounds every command and every wait.
"""

import getpass
import os
import re
import shlex
import subprocess
import time
import xml.etree.ElementTree as ET

import pytest

TIMEOUT = float(os.environ.get("CONFORMANCE_TIMEOUT", 45))


class Cluster:
    """Runs q* commands from one test's own directory."""

    #: Shell text that blocks a -cwd job until the test calls open_gate().
    GATE = "until [ -e gate ]; do sleep 0.2; done"

    def __init__(self, directory):
        self.dir = directory
        self.user = getpass.getuser()

    def run(self, command, stdin="", env=None):
        """Runs a command line, split as a shell would but with nothing expanded."""
        return subprocess.run(
            shlex.split(command), input=stdin, cwd=self.dir, text=True, capture_output=True,
            env={**os.environ, "PWD": str(self.dir), **(env or {})}, timeout=TIMEOUT,
        )

    def ok(self, command, **kwargs):
        """Runs a command that must succeed and returns its standard output."""
        result = self.run(command, **kwargs)
        assert result.returncode == 0, result
        return result.stdout

    def write(self, name, text):
        (self.dir / name).write_text(text + "\n")

    def read(self, name):
        return (self.dir / name).read_text()

    def exists(self, name):
        return (self.dir / name).exists()

    def open_gate(self):
        self.write("gate", "")

    def qsub(self, arguments, **kwargs):
        """Submits with exactly these arguments (and -terse); returns the job id."""
        return self.ok(f"qsub -terse {arguments}", **kwargs).strip().split(".")[0]

    def submit(self, body, options="", args="", **kwargs):
        """Submits `body` as job.sh with -cwd; returns the job id."""
        self.write("job.sh", f"#!/bin/sh\n{body}")
        return self.qsub(f"-cwd {options} job.sh {args}", **kwargs)

    def finish(self, body, options="", args="", **kwargs):
        """Like submit(), but returns once the job has left the system."""
        job = self.submit(body, options, args, **kwargs)
        self.wait_gone(job)
        return job

    def output(self, body, options="", args="", **kwargs):
        """Runs a job to its end and returns its standard output."""
        return self.read("job.sh.o" + self.finish(body, options, args, **kwargs))

    def job_env(self, options="", **kwargs):
        """Runs a one-task job and returns the environment it saw."""
        self.finish("env > env.txt", options, **kwargs)
        return dict(line.split("=", 1) for line in self.read("env.txt").splitlines() if "=" in line)

    def rows(self, job=None, options=""):
        """The lines of plain qstat, split into words: id, priority, name, user, state, ..."""
        rows = [line.split() for line in self.ok(f"qstat {options}").splitlines()[2:] if line]
        return [row for row in rows if job in (None, row[0])]

    def states(self, job):
        return [row[4] for row in self.rows(job)]

    def task_states(self, job):
        return {int(row[-1]): row[4] for row in self.rows(job, "-g d")}

    def xml(self, command):
        return ET.fromstring(self.ok(command))

    def details(self, job):
        """The "key: value" lines of qstat -j."""
        return dict(re.findall(r"^(\w[^:\n]*): +(.*?) *$", self.ok(f"qstat -j {job}"), re.M))

    def accounting(self, job, count=1):
        """The qacct -j records of a job as dicts, once there are `count` of them."""
        def records():
            blocks = re.split(r"^=+\n", self.run(f"qacct -j {job}").stdout, flags=re.M)[1:]
            found = [dict(re.findall(r"^(\w+) +(.*?) *$", block, re.M)) for block in blocks]
            return found if len(found) >= count else None
        return self.until(records, f"{count} accounting record(s) of job {job}")

    def until(self, probe, what):
        deadline = time.monotonic() + TIMEOUT
        while not (value := probe()):
            if time.monotonic() > deadline:
                pytest.fail(f"timed out waiting for {what}\n{self.run('qstat').stdout}")
            time.sleep(0.2)
        return value

    def wait_state(self, job, *states):
        self.until(lambda: self.states(job) == list(states), f"job {job} to be in {states}")

    def wait_gone(self, *jobs):
        for job in jobs:
            self.wait_state(job)

    def wait_file(self, name):
        self.until(lambda: self.exists(name), f"file {name}")

    def let_scheduler_run(self):
        """Runs a later job to its end, so a job that still waits is waiting for a reason."""
        self.wait_gone(self.qsub("-N marker -o /dev/null -j y -b y true"))


@pytest.fixture
def ge(on_path, tmp_path):
    """A Cluster; afterwards, deletes the jobs that appeared during the test."""
    cluster = Cluster(tmp_path.resolve())
    before = {row[0] for row in cluster.rows()}
    yield cluster
    left = {row[0] for row in cluster.rows()} - before
    if left:
        cluster.run("qdel " + " ".join(left))
        cluster.wait_gone(*left)
