"""A command prints the same, whether or not the gateway lists lookalikes together."""

import json
import random
import shlex
import time
from types import SimpleNamespace

import msgspec
import pytest

from rota.cli.commands.jobs import list_and_show
from rota.cli.main import main
from rota.dialects.slurm.commands import squeue
from rota.dialects.slurm.output import queue_fields
from rota.model.jobs.kinds import Kinds
from rota.store.queries import attempt_listing
from tests.store.queries.test_attempt_listing import ask, pages, submit_command
from tests.support.scenario import ADA

SITE = """
    queues: {main: {default: true}, long: {}}
    projects: {vision: {}}
"""
FIELDS = [
    field.names[-1]
    for field in queue_fields.job_fields(None)
    if set(field.names).isdisjoint(queue_fields.NEED_DETAILS)
]


class Gateway:
    def __init__(self, scenario):
        self.may_group, self.lookalikes = True, 0
        self._scenario = scenario

    def query(self, op, **fields):
        if "grouped" in fields and not self.may_group:
            fields["grouped"] = False
        message = json.loads(json.dumps({"op": op, **fields}))
        reply = json.loads(msgspec.json.encode(ask(self._scenario, ADA, **message)))
        jobs = {"jobs": lambda: reply, "attempts": lambda: reply["jobs"]}.get(op, list)()
        self.lookalikes += sum(len(job.get("lookalikes", ())) for job in jobs)
        return reply


def submit_a_mix(scenario, seed):
    scenario.configure(SITE)
    scenario.add_host(cpus=4)
    chance = random.Random(seed)
    variations = [
        {"cpus": 2}, {"time": 600}, {"hold": True}, {"user": "bob"}, {"project": "vision"},
        {"priority": -5}, {"comment": "50% done"}, {"queue": "main,long"}, {"array": "1-3"},
        {"start_at": scenario.now + 9000}, {"after": [1]}, {"kinds": Kinds(each_host=False)},
        {"one_at_a_time": True},
    ]  # fmt: skip
    submit_command(scenario, b"first", hold=True)
    for number in range(90):
        options = chance.choice(variations) if chance.random() < 0.7 else {}
        name = chance.choice([f"run{number}", "a\x1b" * 20])
        job = submit_command(scenario, b"program%d" % number, name=name, **options)
        scenario.pass_time(chance.choice([1, 70]))
        if number % 9 == 4 and scenario.running:
            scenario.finish(chance.choice(scenario.running), exit_code=number % 2)
        if number % 20 == 7:
            scenario.control("cancel", job)
        if number % 30 == 11 and scenario.running:
            scenario.control("requeue", chance.choice(scenario.running))


@pytest.fixture(params=[1, 2])
def compare(request, scenario, monkeypatch, capsys):
    """Runs a command both ways, and returns how many jobs came as lookalikes."""
    submit_a_mix(scenario, request.param)
    cluster = SimpleNamespace(gateway=(gateway := Gateway(scenario)))
    monkeypatch.setattr(time, "time", lambda: scenario.now)
    now, strftime = time.localtime(scenario.now), time.strftime  # `squeue -l` prints the time.
    monkeypatch.setattr(time, "strftime", lambda form, moment=now: strftime(form, moment))
    monkeypatch.setattr(attempt_listing, "PAGE", 40)
    for module in (squeue, list_and_show):
        monkeypatch.setattr(module, "Cluster", lambda: cluster)

    def compare(command, line):
        outputs, gateway.lookalikes = [], 0
        for gateway.may_group in (True, False):
            assert command(shlex.split(line)) == 0
            outputs.append(capsys.readouterr().out)
        assert outputs[0] == outputs[1] != "", line
        return gateway.lookalikes

    return compare


def test_rota_jobs_prints_the_same(compare):
    for line in ("", "--all", "--mine", "--state held", "--name 'run*'"):
        assert compare(main, f"jobs {line}") > 0
    for line in ("--json", "--tasks", "90 80 70 60 50 40"):
        assert compare(main, f"jobs {line}") == 0


def test_squeue_prints_the_same_in_every_field_and_order(compare):
    for line in ("", "-l", "--start", "-r", "-P -o '%i %#P'", "-t all", "-u ada", "-p main"):
        assert compare(squeue.main, line) > 0
    assert compare(squeue.main, f"-t all -O {','.join(f'{name}:|' for name in FIELDS)}") > 0
    for name in FIELDS:
        assert compare(squeue.main, f"-o %i --sort=-{name}") > 0
    for line in ("-o '%i %o'", "-j 90,80,70,60,50,40"):
        assert compare(squeue.main, line) == 0


def test_lookalikes_count_towards_the_size_of_a_page(scenario, monkeypatch):
    monkeypatch.setattr(attempt_listing, "PAGE", 4)
    for _ in range(7):
        scenario.submit(hold=True)
    groups = [
        (job.id, [each[0] for each in job.lookalikes])
        for page in pages(scenario, grouped=True)
        for job in page.jobs
    ]
    assert groups == [(1, [2, 3, 4]), (5, [6, 7])]
