"""Defines the fields that `squeue` can print for a job and for a step."""

import math
import time

from rota.dialects.slurm import CLUSTER_NAME
from rota.dialects.slurm.output import job_requests as asked
from rota.dialects.slurm.output.format_strings import Field
from rota.dialects.slurm.output.job_rows import JobRow
from rota.dialects.slurm.output.states import SHORT_NAMES
from rota.dialects.slurm.output.units import NULL, identity, moment, short_duration

NEED_DETAILS = (
    "o", "Z", "W", "w", "stdin", "stdout", "stderr", "requeue", "batchflag", "allocnodes",
    "tres-per-job", "tres-per-task", "ntpernode",
)  # fmt: skip
NEED_EXPECTED_START = ("S", "e")
# These common fields never depend on a job's id, name, time of submission, place or expected start.
_SAME_FOR_LOOKALIKES = frozenset("almrtuCDMNPRT")
_SHOW_A_REASON = ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")


def _nodes_or_reason(row: JobRow) -> str:
    return f"({row.slurm_reason})" if row.slurm_state in _SHOW_A_REASON else row.node_list


def _time_left(row: JobRow) -> float | None:
    return None if row.time_limit is None else row.time_limit - row.elapsed


def _time_waited(row: JobRow) -> int:
    return int((row.started_at or row.ended_at or time.time()) - row.job["submitted_at"])


def _rank(row: JobRow) -> tuple[bool, float, int]:
    """Follows the scheduler's own order, in which fair share counts too."""
    priority = row.priority
    return priority > 0, -row.job["place"], priority


def _last(value: float | None) -> float:
    return math.inf if value is None else value


def _wait_status(row: JobRow) -> int:
    code, signal = row.exit_status
    return code << 8 | signal


def job_fields(unit: str | None) -> list[Field]:
    """`unit` is that of sizes, or None for the largest that fits."""
    # fmt: off
    fields = [
        Field("a account", "ACCOUNT", lambda row: row.job.get("project", NULL)),
        Field("b tres-per-node gres", "TRES_PER_NODE", lambda row: asked.gres(row) or "N/A"),
        Field("c mincpus", "MIN_CPUS", asked.cpus_on_a_node),
        Field("d mintmpdisk", "MIN_TMP_DISK", asked.scratch),
        Field("e endtime", "END_TIME",
              lambda row: moment(row.end, "NONE" if row.has_started else "N/A"),
              lambda row: _last(row.end)),
        Field("f feature", "FEATURES", lambda row: asked.features(row) or NULL),
        Field("g groupname", "GROUP", lambda row: identity(row.job["user"])[1]),
        Field("h oversubscribe", "OVER_SUBSCRIBE", asked.sharing),
        Field("i jobarrayid", "JOBID", lambda row: row.id, lambda row: row.order),
        Field("j name", "NAME", lambda row: row.job["name"]),
        Field("k comment", "COMMENT", lambda row: row.job.get("comment", NULL)),
        Field("l timelimit", "TIME_LIMIT", lambda row: short_duration(row.time_limit),
              lambda row: _last(row.time_limit)),
        Field("m minmemory", "MIN_MEMORY", lambda row: asked.memory(row, unit),
              lambda row: row.memory),
        Field("n reqnodes", "REQ_NODES", lambda row: asked.hosts(row) or ""),
        Field("o command", "COMMAND", lambda row: row.command or NULL),
        Field("p priority", "PRIORITY", lambda row: f"{row.priority / 2**32:.14f}", _rank),
        Field("q qos", "QOS", lambda row: NULL),
        Field("r reason", "REASON", lambda row: row.slurm_reason),
        Field("t statecompact", "ST", lambda row: SHORT_NAMES[row.slurm_state],
              lambda row: SHORT_NAMES[row.slurm_state]),
        Field("u username", "USER", lambda row: row.job["user"]),
        Field("v reservation", "RESERVATION", lambda row: row.request.get("reservation", NULL)),
        Field("w wckey", "WCKEY", lambda row: row.option("wckey") or NULL),
        Field("x excnodes", "EXC_NODES", lambda row: asked.hosts(row, "excluded_hosts") or ""),
        Field("y nice", "NICE", lambda row: -row.job.get("priority", 0),
              lambda row: -row.job.get("priority", 0)),
        Field("z sct", "S:C:T", lambda row: "*:*:*"),
        Field("A jobid", "JOBID", lambda row: row.number),
        Field("B batchhost", "EXEC_HOST", lambda row: row.hosts[0] if row.hosts else "n/a"),
        Field("C numcpus", "CPUS", lambda row: row.cpus),
        Field("D numnodes", "NODES", lambda row: row.nodes),
        Field("E dependency", "DEPENDENCY", lambda row: asked.dependencies(row) or NULL),
        Field("F arrayjobid", "ARRAY_JOB_ID", lambda row: row.job["id"]),
        Field("G groupid", "GROUP", lambda row: identity(row.job["user"])[2]),
        Field("H sockets", "SOCKETS_PER_NODE", lambda row: "*"),
        Field("I cores", "CORES_PER_SOCKET", lambda row: "*"),
        Field("J threads", "THREADS_PER_CORE", lambda row: "*"),
        Field("K arraytaskid", "ARRAY_TASK_ID", lambda row: row.task_text or "N/A"),
        Field("L timeleft", "TIME_LEFT", lambda row: short_duration(_time_left(row)),
              lambda row: _last(_time_left(row))),
        Field("M timeused", "TIME", lambda row: short_duration(row.elapsed),
              lambda row: row.elapsed),
        Field("N nodelist", "NODELIST", lambda row: row.node_list),
        Field("O contiguous", "CONTIGUOUS", lambda row: 0),
        Field("P partition", "PARTITION", lambda row: ",".join(row.partitions),
              lambda row: row.partitions),
        Field("Q prioritylong", "PRIORITY", lambda row: row.priority, _rank),
        Field("R reasonlist", "NODELIST(REASON)", _nodes_or_reason),
        Field("S starttime", "START_TIME", lambda row: moment(row.start, "N/A"),
              lambda row: _last(row.start)),
        Field("T state", "STATE", lambda row: row.slurm_state),
        Field("U userid", "UID", lambda row: identity(row.job["user"])[0]),
        Field("V submittime", "SUBMIT_TIME", lambda row: moment(row.job["submitted_at"]),
              lambda row: row.job["submitted_at"]),
        Field("W licenses", "LICENSES", lambda row: row.option("licenses") or NULL),
        Field("X corespec", "CORE_SPEC", lambda row: "N/A"),
        Field("Y schednodes", "SCHEDNODES", lambda row: NULL),
        Field("Z workdir", "WORK_DIR", lambda row: row.folder or NULL),
        Field("admin_comment", "ADMIN_COMMENT", lambda row: NULL),
        Field("allocnodes", "ALLOC_NODES", lambda row: row.origin.get("submit_host", NULL)),
        Field("batchflag", "BATCH_FLAG", lambda row: int(row.is_batch)),
        Field("cluster", "CLUSTER", lambda row: CLUSTER_NAME),
        Field("cpus-per-task cpuspertask", "CPUS_PER_TASK", lambda row: row.ranks[1]),
        Field("deadline", "DEADLINE", lambda row: "N/A"),
        Field("eligibletime", "ELIGIBLE_TIME", lambda row: moment(row.eligible_at, "N/A")),
        Field("exit_code", "EXIT_CODE", _wait_status),
        Field("hetjobid", "HET_JOB_ID", lambda row: "N/A"),
        Field("hetjoboffset", "HET_JOB_OFFSET", lambda row: "N/A"),
        Field("maxcpus", "MAX_CPUS", lambda row: row.cpus),
        Field("maxnodes", "MAX_NODES", lambda row: row.nodes),
        Field("mintime", "TIME_MIN", lambda row: "N/A"),
        Field("ntpernode", "TASKS_PER_NODE", lambda row: row.option("ntasks-per-node") or 0),
        Field("numtasks", "TASKS", lambda row: row.ranks[0]),
        Field("pendingtime", "PENDING_TIME", _time_waited),
        Field("requeue", "REQUEUE", asked.may_requeue),
        Field("restartcnt", "RESTART_COUNT", lambda row: row.restarts),
        Field("stderr", "STDERR", lambda row: row.path("stderr") or "N/A"),
        Field("stdin", "STDIN", lambda row: row.path("stdin") or "N/A"),
        Field("stdout", "STDOUT", lambda row: row.path("stdout") or "N/A"),
        Field("tres-alloc tres", "TRES_ALLOC", lambda row: asked.tres(row, unit)),
        Field("tres-per-job", "TRES_PER_JOB", lambda row: asked.gpus_of(row, "gpus") or "N/A"),
        Field("tres-per-task", "TRES_PER_TASK",
              lambda row: asked.gpus_of(row, "gpus-per-task") or "N/A"),
    ]
    # fmt: on
    for field in fields:
        field.is_same_for_lookalikes = field.names[0] in _SAME_FOR_LOOKALIKES
    return fields


def step_fields() -> list[Field]:
    # fmt: off
    return [
        Field("A numtasks", "TASKS", lambda step: step.ranks),
        Field("i stepid", "STEPID", lambda step: step.id),
        Field("j stepname name", "NAME", lambda step: step.name),
        Field("M timeused", "TIME", lambda step: short_duration(step.elapsed),
              lambda step: step.elapsed),
        Field("N nodes nodelist", "NODELIST", lambda step: step.node_list),
        Field("P partition", "PARTITION", lambda step: step.row.queue),
        Field("S starttime", "START_TIME", lambda step: moment(step.started_at),
              lambda step: step.started_at),
        Field("u username", "USER", lambda step: step.job["user"]),
        Field("U userid", "UID", lambda step: identity(step.job["user"])[0]),
        Field("l timelimit", "TIME_LIMIT", lambda step: short_duration(step.row.time_limit)),
        Field("arrayjobid", "ARRAY_JOB_ID", lambda step: step.job["id"]),
        Field("arraytaskid", "ARRAY_TASK_ID", lambda step: step.row.task_text or "N/A"),
        Field("cluster", "CLUSTER", lambda step: CLUSTER_NAME),
        Field("jobid", "JOBID", lambda step: step.row.number),
        Field("numcpus", "CPUS", lambda step: step.cpus),
        Field("stepstate", "STATE", lambda step: step.outcome),
    ]
    # fmt: on
