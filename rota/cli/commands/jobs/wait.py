"""Implements `rota wait`."""

import sys
import time

from rota.cli.arguments import JOBS_USAGE, Parser, selectors
from rota.cli.commands.jobs.advice import tell_advice
from rota.cli.console import note, print_json
from rota.cli.output.jobs import outcome
from rota.client.cluster import Cluster
from rota.client.jobs import waiting
from rota.client.record import Record
from rota.protocol.options.value_types import duration

_REDRAW_EVERY = 0.2
_MOST_REPORTED = 20


def wait(parser: Parser) -> int:
    parser.add_selectors()
    parser.value("--timeout", duration, "TIME", "stop waiting after this long, such as 10m")
    parser.add_json_switch()
    arguments = parser.read("rota wait 12 13 --timeout 1h", "rota wait --mine", usage=JOBS_USAGE)

    cluster = Cluster()
    select, unreported = selectors(arguments, required=True), None
    if select["ids"] is None and not select["states"]:
        from rota.client.jobs.wait_selection import UnreportedJobs

        unreported = UnreportedJobs(cluster.gateway, select)
    found = unreported.jobs() if unreported else cluster.gateway.query("jobs", select=select)
    ids = [job["id"] for job in found]
    timeout = float("inf") if arguments.timeout is None else arguments.timeout
    if sys.stderr.isatty() and (len(found) > 1 or any("tasks" in job for job in found)):
        settled, records = _wait_with_progress_bar(cluster, ids, time.monotonic() + timeout)
    else:
        settled, records = waiting.wait(cluster.gateway, ids, timeout)

    if arguments.json:
        print_json(records)
    if unreported is not None and settled:
        unreported.mark_reported(records)
    if not found:
        note("no job matches")
    if not settled:
        note("timed out; the jobs go on")
    unsuccessful = [record for record in records if record.state != "succeeded"]
    note(*map(outcome, unsuccessful[:_MOST_REPORTED]))
    if len(unsuccessful) > _MOST_REPORTED:
        note(f"{len(unsuccessful) - _MOST_REPORTED:,} more have not succeeded")
    tell_advice(cluster, records)
    return 1 if unsuccessful else 0


def _wait_with_progress_bar(
    cluster: Cluster, ids: list[str], deadline: float
) -> tuple[bool, list[Record]]:
    from rota.cli.output.progress import progress_bar

    with progress_bar() as update:
        while True:
            timeout = min(deadline - time.monotonic(), _REDRAW_EVERY)
            settled, records = waiting.wait(cluster.gateway, ids, timeout)
            update(records)
            if settled or time.monotonic() >= deadline:
                return settled, records
