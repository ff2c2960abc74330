"""`scancel` cancels jobs, tasks or steps, or sends them a signal."""

import sys
from collections import Counter
from collections.abc import Iterator

from rota.client.cluster import Cluster
from rota.dialects.slurm import Fields, reservations
from rota.dialects.slurm.command_line import CommandLine
from rota.dialects.slurm.errors import CommandError, print_error, print_line, print_warnings
from rota.dialects.slurm.job_ids import SlurmId, find_ids, split_ids
from rota.dialects.slurm.output import job_rows, states
from rota.dialects.slurm.output.job_rows import JobRow
from rota.model.errors import Invalid, Refused
from rota.model.units import parse_signal
from rota.protocol.connection import GatewayClient

_OPTIONS = """
    account/A= batch/b clusters/M= ctld full/f interactive/i me name/n= nodelist/w= partition/p=
    quiet/Q reservation/R= signal/s= state/t= user/u= verbose/v wckey=
"""
_FILTERS = {
    "account", "me", "name", "nodelist", "partition", "reservation", "state", "user", "wckey",
}  # fmt: skip
_VARIABLES = {
    "ACCOUNT": "account", "NAME": "name", "PARTITION": "partition", "STATE": "state",
    "USER": "user", "WCKEY": "wckey",
}  # fmt: skip
_STATES = {
    "PENDING": ["pending", "held", "waiting", "error"],
    "RUNNING": ["running"],
    "SUSPENDED": ["suspended"],
}
_KILL = 9


def main(words: list[str]) -> int:
    given = CommandLine(
        "scancel [OPTION...] [JOB[_TASK][.STEP]...]",
        words,
        _OPTIONS,
        tuning="hurry/H sibling=",
        refused="qos/q=",
        aliases={"jobname": "name", "cluster": "clusters"},
    )
    if given.has_answered_help():
        return 0
    given.add_variables("SCANCEL_", _VARIABLES)
    texts, filters = split_ids(given.operands), given.keys() & _FILTERS
    if not texts and not filters:
        raise CommandError("No job identification provided")
    # An unset shell variable must not select every job.
    if given.operands and not texts:
        raise CommandError("Invalid job id: it is empty")
    for name in filters - {"me"}:
        if not given.values_of(name):
            raise CommandError(f"--{name} is empty")
    return _Cancellation(Cluster().gateway, given).run(texts)


class _Cancellation:
    def __init__(self, gateway: GatewayClient, given: CommandLine) -> None:
        self._gateway, self._given, self._status = gateway, given, 0
        self._states = states.parse_states(given.values_of("state"))
        if self._states - _STATES.keys():
            raise CommandError("Valid job states are PENDING, RUNNING, and SUSPENDED")
        try:
            self._signal = int(parse_signal(given.get("signal", "KILL"), must_be_catchable=False))
        except Invalid:
            raise CommandError(f"Unknown job signal: {given['signal']}") from None

    def run(self, texts: list[str]) -> int:
        ids = find_ids(self._gateway, texts)
        by_step: dict[str | None, list[SlurmId]] = {}
        for each in ids:
            by_step.setdefault(each.step, []).append(each)
        for step, named in (by_step or {None: []}).items():
            self._act_on(named, step)
        return self._status

    def _act_on(self, named: list[SlurmId], step: str | None) -> None:
        given = self._given
        is_cancel = self._signal == _KILL and step in (None, "batch")
        query: Fields = {
            "users": given.users(),
            "names": [given["name"]] if "name" in given else [],
        }
        query |= {"projects": given.values_of("account"), "detailed": "wckey" in given}
        listed = list(job_rows.fetch(self._gateway, named or None, **query))
        if not given.keys() & _FILTERS:
            self._report_missing(named, listed, is_cancel)
        rows = list(self._chosen(listed, is_cancel, is_named=bool(named)))

        # A job that is meant as a whole is named as a whole, since that is cheaper for an array.
        left_out = Counter(row.job["id"] for row in listed) - Counter(row.job["id"] for row in rows)
        in_parts = {each.job for each in named if each.tasks is not None} | left_out.keys()
        by_owner: dict[str, dict[str, JobRow]] = {}
        for row in rows:
            targets = row.rota_ids if row.job["id"] in in_parts else [str(row.job["id"])]
            by_owner.setdefault(row.job["user"], {}).update(dict.fromkeys(targets, row))
        for targets_of_owner in by_owner.values():
            try:
                self._send(list(targets_of_owner), step, is_cancel)
            except Refused as refusal:
                if named or "user" in given:  # Any other filter means one's own jobs.
                    for job in dict.fromkeys(row.id for row in targets_of_owner.values()):
                        self._fail(job, f"Access/permission denied: {refusal}")

    def _report_missing(self, named: list[SlurmId], listed: list[JobRow], is_cancel: bool) -> None:
        """Tools cancel jobs that may just have ended, so that is no error."""
        by_job: dict[int, list[JobRow]] = {}
        for row in listed:
            by_job.setdefault(row.job["id"], []).append(row)
        for each in named:
            rows = [row for row in by_job.get(each.job, ()) if row.is_named_by(each)]
            if not is_cancel and rows and not any(row.has_started for row in rows):
                self._fail(each.text, "Job is pending execution")
            elif rows or "quiet" in self._given:
                continue
            elif not is_cancel:
                self._fail(each.text, "Invalid job id specified")
            elif "verbose" in self._given:
                ended = "Job/step already completing or completed"
                why = ended if each.exists else "Invalid job id specified"
                print_error("scancel", f"Kill job error on job id {each.text}: {why}")

    def _chosen(self, rows: list[JobRow], is_cancel: bool, *, is_named: bool) -> Iterator[JobRow]:
        given, hosts = self._given, self._given.hosts("nodelist")
        reservation_ids = reservations.find_ids(self._gateway, given.values_of("reservation"))
        partitions = set(given.values_of("partition"))
        for row in rows:
            if not row.is_within(partitions, hosts, reservation_ids):
                continue
            if self._states and row.outcome not in self._states:
                continue
            if "wckey" in given and row.option("wckey") != given["wckey"]:
                continue
            # To rota, a second cancellation means that the job gets no more time to clean up.
            if row.stop_reason == "cancel" if is_cancel else not row.has_started:
                continue
            if row.reason == "undelivered" and not is_named:
                why = "its outputs have not arrived, and only its id cancels it"
                print_warnings("scancel", [f"left out job {row.id}: {why}"])
            elif "interactive" not in given or _is_confirmed(row, is_cancel):
                if "verbose" in given:
                    what = "Terminating job" if is_cancel else f"Signal {self._signal} to job"
                    print_line(f"scancel: {what} {row.id}")
                yield row

    def _send(self, targets: list[str], step: str | None, is_cancel: bool) -> None:
        select: Fields = {"ids": targets}
        if is_cancel:  # The states are checked again, since a job may have started meanwhile.
            select["states"] = [label for state in self._states for label in _STATES[state]]
            print_warnings("scancel", self._gateway.change("cancel", select=select)["problems"])
            return
        is_for_script = step == "batch" or (step is None and "batch" in self._given)
        to = "command" if is_for_script else "steps"
        if step is None and "full" in self._given:
            to = "all"
        number = None if step in (None, "batch") else int(step or 0)
        reply = self._gateway.change(
            "signal", select=select, signal=self._signal, to=to, step=number
        )
        for problem in reply["unaffected"] if "quiet" not in self._given else ():
            print_error("scancel", f"Kill job error: {problem}")
            self._status = 1

    def _fail(self, job: str, why: str) -> None:
        print_error("scancel", f"Kill job error on job id {job}: {why}")
        self._status = 1


def _is_confirmed(row: JobRow, is_cancel: bool) -> bool:
    what = f"job_id={row.id} name={row.job['name']!a} partition={row.queue}"
    while True:
        print(f"{'Cancel' if is_cancel else 'Signal'} {what} [y/n]? ", end="", flush=True)
        answer = sys.stdin.readline()[:1].lower()
        if answer in ("y", "n", ""):
            return answer == "y"
