"""`sacct` lists jobs and their steps with what they have used, whether or not they have ended."""

import math
import os
import time
from collections.abc import Iterator
from itertools import groupby

from rota.client.cluster import Cluster
from rota.dialects.caller import user_on_cluster
from rota.dialects.slurm import Fields
from rota.dialects.slurm.command_line import CommandLine, split_list
from rota.dialects.slurm.errors import CommandError
from rota.dialects.slurm.job_ids import SlurmId, find_ids, split_ids
from rota.dialects.slurm.options import values
from rota.dialects.slurm.output import columns, job_rows, states, units
from rota.dialects.slurm.output.accounting_fields import NEED_DETAILS, accounting_fields
from rota.dialects.slurm.output.job_rows import JobRow
from rota.dialects.slurm.output.step_rows import StepRow, is_named, steps_of
from rota.model.errors import Invalid
from rota.protocol.connection import GatewayClient

_OPTIONS = """
    accounts/A= allclusters/L allocations/X allusers/a array batch-script/B brief/b clusters/M=
    delimiter= duplicates/D endtime/E= expand-patterns format/o= helpformat/e jobs/j= local long/l
    name= ncpus/I= nnodes/i= noconvert nodelist/N= noheader/n parsable/p parsable2/P partition/r=
    starttime/S= state/s= timelimit-max/K= timelimit-min/k= truncate/T units= user/u= wckeys/W=
"""
_REFUSED = """
    associations/x= completion/c constraints/C= env-vars file/f= flags/F= gid/g= group= json qos/q=
    reason/R= yaml
"""
_ALIASES = {"uid": "user", "users": "user", "fields": "format", "cluster": "clusters"}
_FORMATS = {
    "": "jobid,jobname,partition,account,alloccpus,state,exitcode",
    "brief": "jobid,state,exitcode",
    "long": """
        jobid,jobidraw,jobname,partition,maxvmsize,maxvmsizenode,maxvmsizetask,avevmsize,maxrss,
        maxrssnode,maxrsstask,averss,maxpages,maxpagesnode,maxpagestask,avepages,mincpu,mincpunode,
        mincputask,avecpu,ntasks,alloccpus,elapsed,state,exitcode,avecpufreq,reqcpufreqmin,
        reqcpufreqmax,reqcpufreqgov,reqmem,consumedenergy,maxdiskread,maxdiskreadnode,
        maxdiskreadtask,avediskread,maxdiskwrite,maxdiskwritenode,maxdiskwritetask,avediskwrite,
        reqtres,alloctres,tresusageinave,tresusageinmax,tresusageinmaxnode,tresusageinmaxtask,
        tresusageinmin,tresusageinminnode,tresusageinmintask,tresusageintot,tresusageoutmax,
        tresusageoutmaxnode,tresusageoutmaxtask,tresusageoutave,tresusageouttot
    """,
}


def main(words: list[str]) -> int:
    given = CommandLine(
        "sacct [OPTION...]",
        words,
        _OPTIONS,
        tuning="federation use-local-uid verbose/v whole-hetjob?",
        refused=_REFUSED,
        aliases=_ALIASES,
        adds_up_lists=True,
    )
    if given.has_answered_help():
        return 0
    given.refuse_operands()
    unit = given["units"][:1].upper() if "units" in given else None
    if unit is not None and unit not in units.UNITS[1:]:
        raise CommandError(f"Invalid unit type '{given['units']}'. Possible options are 'KMGTP'")
    fields = accounting_fields(unit, is_converted="noconvert" not in given)
    if "helpformat" in given:
        return columns.print_field_names(fields)
    chosen = columns.choose_columns(_format(given), {k: each.width for k, each in fields.items()})
    selection = _Selection(given)

    gateway = Cluster().gateway
    texts = split_ids(value for name, value in given.in_order if name == "jobs")
    ids = find_ids(gateway, texts) if "jobs" in given else None
    if "batch-script" in given:
        return _print_scripts(gateway, ids)
    names, with_steps = {name for name, _ in chosen}, "allocations" not in given
    query = {"steps": with_steps or "DerivedExitCode" in names}
    query["detailed"] = with_steps or "wckeys" in given or bool(names & NEED_DETAILS)
    lines = _lines(given, selection, ids, job_rows.fetch(gateway, ids, **selection.query, **query))
    columns.print_table(given, chosen, ([fields[k].value(it) for k, _ in chosen] for it in lines))
    return 0


def _format(given: CommandLine) -> list[str]:
    names = [name for name in ("brief", "long") if name in given]
    entries = given.values_of("format")
    entries += (each for name in names for each in split_list(_FORMATS[name]))
    return entries or split_list(os.environ.get("SACCT_FORMAT") or _FORMATS[""])


class _Selection:
    """Holds the period and the filters. Which period is the default depends on the filters."""

    def __init__(self, given: CommandLine) -> None:
        self._given = given
        self._states = states.parse_states(given.values_of("state"))
        self._partitions, self._hosts = set(given.values_of("partition")), given.hosts("nodelist")
        self._cpus, self._nodes = self._range("ncpus"), self._range("nnodes")
        self._limits, self._wckeys = self._time_limits(), given.values_of("wckeys")
        start, end = self._moment("starttime"), self._moment("endtime")
        if "jobs" in given:
            start = start or 0.0
        elif self._states:
            end = start if end is None else end
            start = min(time.time(), end or math.inf) if start is None else start
        elif start is None:
            start = values.moment("today")
        self.start, self.end = start, math.inf if end is None else int(end) + 1.0
        if self.end <= self.start:
            after = f"Start time ({units.moment(start)}) requested is after end time"
            raise CommandError(f"{after} ({units.moment(end)}).")

        is_for_all = given.keys() & {"allusers", "jobs"} or os.getuid() == 0
        users = given.users() or ([] if is_for_all else [user_on_cluster()])
        self.query: Fields = {
            "users": [] if given.last_of("user", "allusers") == "allusers" else users,
            "names": given.values_of("name"),
            "projects": given.values_of("accounts"),
            "ended_after": self.start,
            "submitted_before": None if end is None else self.end,
            "superseded": "duplicates" in given,
        }

    def _moment(self, option: str) -> float | None:
        if (text := self._given.get(option)) is None:
            return None
        try:
            return values.moment(text, is_past=True)
        except Invalid as error:
            raise CommandError(f"Invalid time specification: {text}: {error}") from None

    def _range(self, option: str) -> tuple[float, float]:
        try:
            return (
                values.count_range(self._given[option]) if option in self._given else (0, math.inf)
            )
        except Invalid as error:
            raise CommandError(f"Invalid --{option} specification: {error}") from None

    def _time_limits(self) -> tuple[float, float]:
        """Alone, --timelimit-min asks for exactly that limit."""
        least, most = (self._given.get(f"timelimit-{end}") for end in ("min", "max"))
        lowest = 0.0 if least is None else values.time_limit(least) or math.inf
        return lowest, values.time_limit(most or least or "infinite") or math.inf

    def takes(self, row: JobRow) -> bool:
        ranges = (self._cpus, row.cpus), (self._nodes, row.nodes)
        return (
            row.is_within(self._partitions, self._hosts)
            and all(least <= count <= most for (least, most), count in ranges)
            and self._limits[0] <= (row.time_limit or math.inf) <= self._limits[1]
            and (not self._wckeys or row.option("wckey") in self._wckeys)
            and self._is_in_period(row)
        )

    def _is_in_period(self, row: JobRow) -> bool:
        """With --state, the job must have been in that state at some time in the period."""
        if not self._states:
            is_eligible = row.eligible_at is not None and row.eligible_at <= time.time()
            return is_eligible or row.outcome != "PENDING" or "jobs" in self._given
        if row.outcome in self._states and row.outcome not in ("PENDING", "RUNNING"):
            return (row.ended_at or self.start) < self.end
        if "RUNNING" in self._states and row.started_at is not None and row.started_at < self.end:
            return True
        waited_until = math.inf if row.outcome == "PENDING" else row.started_at or row.ended_at
        return "PENDING" in self._states and (waited_until or 0) > self.start


def _lines(
    given: CommandLine, selection: _Selection, ids: list[SlurmId] | None, rows: Iterator[JobRow]
) -> Iterator[JobRow | StepRow]:
    only_steps = {each.job for each in ids or ()} - {it.job for it in ids or () if not it.step}
    for job, of_job in groupby(filter(selection.takes, rows), lambda row: row.job["id"]):
        if "array" in given:
            of_job = (task for row in list(of_job) for task in row.each_task())
        for row in sorted(of_job, key=lambda row: (row.order, row.restarts)):
            lines: list[JobRow | StepRow] = [] if job in only_steps else [row]
            if "allocations" not in given:
                named = ids if job in only_steps else None
                lines += (step for step in steps_of(row) if is_named(step, named))
            for line in lines:
                if "truncate" in given and line.started_at is not None:
                    _truncate(line, line.started_at, selection)
                yield line


def _truncate(line: JobRow | StepRow, started_at: float, selection: _Selection) -> None:
    last = selection.end - 1
    line.started_at = min(max(started_at, selection.start), last)
    if (line.ended_at or time.time()) > last:
        line.ended_at = last


def _print_scripts(gateway: GatewayClient, ids: list[SlurmId] | None) -> int:
    if not ids:
        raise CommandError("--batch-script needs --jobs")
    for each in (each for each in ids if each.exists):
        script = gateway.exchange({"op": "script", "id": each.job})[1]
        print(f"Batch Script for {each.text}\n{'-' * 80}\n{script.decode(errors='replace')}")
    return 0
