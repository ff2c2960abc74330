"""Run on the head after the last fault: it sees the jobs to their end, and takes rota's account."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

import rota
from tests.chaos.evidence import ACCOUNT, DIARY, Account, Entry, Printed, read_lines
from tests.chaos.site import SLOTS
from tests.chaos.user import User

_TIMEOUT = 180.0  # with no task ending


def settle(cluster, user):
    """As a user would: cancel what was submitted unawares, and release what is in error.

    It gives up on a cluster that is stuck, since the account then shows on what.
    """
    printed = {each.job for each in read_lines(DIARY, Entry) if isinstance(each, Printed)}
    last_seen, deadline = None, time.monotonic() + _TIMEOUT
    while time.monotonic() < deadline:
        with suppress(rota.Unreachable):
            if not (jobs := cluster.records()):
                return
            for job in jobs:
                if int(job.id) not in printed:
                    user.control("cancel", int(job.id))
                elif job.state == "error":
                    user.control("release", int(job.id))
            if (seen := [(job.id, job.attempts) for job in jobs]) != last_seen:
                last_seen, deadline = seen, time.monotonic() + _TIMEOUT
        time.sleep(1)


def account_of(cluster):
    jobs = {}
    for job in cluster.jobs(all=True):
        tasks = {
            int(row.id.partition(".")[2] or 0): {"state": row.state, "attempts": row.attempts}
            for row in job.tasks()
        }
        jobs[int(job.id)] = {"label": job.record().command[-3], "tasks": tasks}
    (bill,), root = cluster.usage(), cluster.shares()[0]
    fields = {
        "jobs": jobs,
        "records": list(cluster.history()),
        "billed_attempts": bill["attempts"],
        "billed_slot_seconds": bill["slot_seconds"],
        "share_usage": root["usage"],
    }
    return msgspec.convert(fields, Account)


def main():
    cluster = rota.Cluster()
    user = User(cluster, "last", 0)
    settle(cluster, user)
    # This can start only if every slot of every host is to be had.
    user.submit(0, hosts=len(cluster.hosts()), cpus=SLOTS)
    settle(cluster, user)
    Path(ACCOUNT).write_bytes(msgspec.json.encode(account_of(cluster)))


if __name__ == "__main__":
    main()
