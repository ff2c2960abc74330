"""Write a store of the present format here, as SQL: `python -m tests.store.formats.make`.

Run it once for each new format. The files of earlier formats are never made again: they stand for
the stores that people have.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from rota.model.cluster.usage import Usage
from rota.model.jobs import kinds
from rota.model.jobs.job import RerunAndMail
from rota.model.jobs.launch import Launch, digest
from rota.model.jobs.limits import Limits
from rota.model.messages.events import Answer, ResetUsage
from rota.model.messages.host_reports import Ended
from tests.support.scenario import ADA, Scenario

SETTINGS = """
scheduler: {host_grace: 10m}
jobs: {kill_grace: 3s, mailer: "mail -s done"}
execution: {container: "apptainer exec {image}", sensors: [{command: uptime}]}
web: {port: 8266}
webhooks: {lab: {url: "https://chat.invalid/hook", format: slack, users: ["@lab"]}}
host_groups: {gpu: [one]}
resources:
  licence: {consumable: true, cluster: 4}
queues:
  all.q: {prolog: "true"}
  urgent: {priority: 10, max_time: 1h, hosts: ["@gpu"], subordinates: [all.q]}
  night: {calendar: nights, load_thresholds: {np_load_avg: 1.75}}
calendars:
  nights: {timezone: UTC, week: ["mon-fri 8-18 off"]}
quotas:
  - {name: per-user, users: ["*"], each: true, limit: {cpus: 64}}
checkpoints:
  usr2: {signal: USR2, interval: 10m}
shares:
  half_life: 3d
  tree: {physics: {shares: 3}, default: {shares: 1}}
tickets: {functional: 1000}
caps: {queued_per_user: 10000}
groups: {lab: [ada, bob, "%students"]}
access: {operators: [ada]}
users: {ada: {functional_shares: 100}}
projects: {physics: {override_tickets: 500, users: ["@lab"]}}
departments: {theory: {users: [ada, bob]}}
"""
ENVIRONMENT, SCRIPT, CALL = msgpack.encode({b"LANG": b"caf\xe9"}), b"#!/bin/sh\ntrue\n", b"a pickle"
LAUNCH = msgpack.encode(
    Launch(
        command=(b"run.sh", b"an argument"),
        cwd=b"/home/ada",
        environment=digest(ENVIRONMENT),
        umask=0o22,
        stdout=b"out.log",
        stderr=b"errors.log",
        script=digest(SCRIPT),
        interpreter=(b"/bin/sh",),
        attachments={"function": digest(CALL)},
        snapshot=b"/home/ada/copy",
        origin="{}",
        variables={b"SGE_O_HOME": b"/home/ada"},
        stdin=b"input",
    )
)
KINDS = {
    "deferred": kinds.Kinds(deferral=kinds.Deferral(4e9, 60.0)),
    "staged": kinds.Kinds(staging=kinds.Staging("one", ((b"in", b"in"),), ((b"*.out", None),))),
    "checkpointed": kinds.Kinds(checkpoint=kinds.Checkpointing("usr2")),
    "java": kinds.Kinds(java=kinds.Java((b"lib.jar",))),
    "vm": kinds.Kinds(vm=kinds.VirtualMachine("disk")),
    "container": kinds.Kinds(container=kinds.Container(b"image.sif")),
    "tool": kinds.Kinds(tool=kinds.Tool(b"strace", goes_first=True)),
    "terminal": kinds.Kinds(terminal=kinds.Terminal("channel", (24, 80))),
    "ray": kinds.Kinds(ray=kinds.JobRay(makes_log_folder=True)),
}


def fill(scenario):
    def submit(name, **options):
        command = scenario.job(name=name, launch=digest(LAUNCH), **options)
        blobs = {digest(each): each for each in (ENVIRONMENT, SCRIPT, CALL, LAUNCH)}
        return scenario.command(replace(command, blobs=blobs, must_fit=False)).job

    scenario.configure(SETTINGS)
    one = scenario.add_host("one", cpus=8, memory=8 << 30, gpus={"0": "a100"})
    scenario.add_host("two", cpus=8, memory=8 << 30, labels={"rack": "b"})

    submit("succeeded", user="bob", project="physics", hosts=("one",))
    (attempt,) = one.running
    scenario.now += 60
    one.end(attempt)
    usage, curve = Usage(50.0, 2.0, 1 << 20), [(5.0, 1.0, 1 << 20), (10.0, 0.9, 1 << 20)]
    one.reports[-1] = Ended(attempt, scenario.now - 60, scenario.now, 0, usage, curve=curve)
    scenario.deliver()
    scenario.finish(submit("failed"), exit_code=3, after=60)
    scenario.control("cancel", submit("cancelled", hold=True))

    array = submit("array", array="1-9:2", max_running=2, retries=1)
    scenario.finish(f"{array}.1", after=60)
    scenario.finish(f"{array}.3", exit_code=1, after=60)
    limits = Limits(cpu_time=600.0, soft_time=50.0, bind=True)
    running = submit("running", gpus=1, memory=1 << 30, wants={"licence": 1}, limits=limits)
    submit("parallel", host_count=2, time=600.0, kinds=kinds.Kinds(each_host=True))
    scenario.control("suspend", submit("suspended"))
    submit(
        "dependent",
        after=[running],
        after_any=[1],
        rerun_and_mail=RerunAndMail(True, "e", ("ada@lab",)),
    )
    submit("later", start_at=scenario.now + 600, priority=-5, deadline=scenario.now + 9000)
    scenario.alter(9, spec={"notify": ("lab", "ada@lab")})
    for name, kind in KINDS.items():
        submit(name, hold=True, kinds=kind)

    scenario.reserve(after=86400, time=3600, users=("bob",), hosts=("two",))
    scenario.operate("disable", "night", reason="for repairs")
    scenario.ask_share_tree()
    scenario.command(ResetUsage(ADA, "/physics"))
    scenario.store.commit(
        scenario.state.advance(scenario.now), {"a token": Answer(1)}, scenario.now
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(Path(folder))
        with closing(scenario.store), closing(sqlite3.connect(scenario.path)) as database:
            fill(scenario)
            marks = {
                name: database.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("application_id", "user_version")
            }
            lines = [f"PRAGMA {name} = {value};" for name, value in marks.items()]
            lines += database.iterdump()
    with open(Path(__file__).with_name(f"{marks['user_version']}.sql"), "x") as file:
        print(*lines, sep="\n", file=file)


if __name__ == "__main__":
    main()
