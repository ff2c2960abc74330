"""Builds the records of `scontrol show job` and `scontrol show step`, as lists of lines."""

from rota.dialects.slurm.errors import CommandError
from rota.dialects.slurm.job_ids import find_ids, split_ids
from rota.dialects.slurm.output import job_requests as asked
from rota.dialects.slurm.output import job_rows, step_rows
from rota.dialects.slurm.output.job_rows import JobRow
from rota.dialects.slurm.output.step_rows import StepRow
from rota.dialects.slurm.output.units import NULL, duration, identity, moment, tres
from rota.protocol.connection import GatewayClient


def jobs(gateway: GatewayClient, name: str | None, is_detailed: bool) -> list[list[str]]:
    ids = None if name is None else find_ids(gateway, split_ids([name]))
    query = {"ended_after": job_rows.recently(), "detailed": True, "steps": is_detailed}
    rows = list(job_rows.fetch(gateway, ids, **query))
    if ids is not None and not rows:
        raise CommandError("slurm_load_jobs error: Invalid job id specified", is_verbatim=True)
    job_rows.add_expected_starts(gateway, rows)
    # An array's first record is that of its waiting tasks, or else that of its last task.
    rows.sort(key=lambda row: (row.order[0], row.outcome != "PENDING", -row.order[1]))
    return [[*_state(row, is_detailed), *_place(row, is_detailed), *_files(row)] for row in rows]


def _state(row: JobRow, is_detailed: bool) -> list[str]:
    job, (uid, group, gid) = row.job, identity(row.job["user"])
    array = f" ArrayJobId={job['id']} ArrayTaskId={row.task_text}" if row.task_text else ""
    if "max_running" in job:
        array += f" ArrayTaskThrottle={job['max_running']}"
    reason, (code, signal) = row.slurm_reason.replace(" ", "_"), row.exit_status
    return [
        f"JobId={row.number}{array} JobName={job['name']}",
        f"UserId={job['user']}({uid}) GroupId={group}({gid}) MCS_label=N/A",
        f"Priority={row.priority} Nice={-job.get('priority', 0)} "
        f"Account={job.get('project', NULL)} QOS={NULL}"
        + (f" WCKey={key}" if (key := row.option("wckey")) else ""),
        f"JobState={row.slurm_state} Reason={reason} Dependency={asked.dependencies(row) or NULL}",
        f"Requeue={asked.may_requeue(row)} Restarts={row.restarts} BatchFlag={row.is_batch:d} "
        f"Reboot=0 ExitCode={code}:{signal}",
        f"DerivedExitCode={step_rows.derived_exit_code(row)}" if is_detailed else "",
        f"RunTime={duration(row.elapsed)} TimeLimit={duration(row.time_limit)} TimeMin=N/A",
        f"SubmitTime={moment(job['submitted_at'])} EligibleTime={moment(row.eligible_at)}",
        f"StartTime={moment(row.start)} EndTime={moment(row.end)} Deadline=N/A",
    ]


def _place(row: JobRow, is_detailed: bool) -> list[str]:
    request, (ranks, rank_cpus) = row.request, row.ranks
    is_per_cpu = request.get("slot_memory") and not row.resources["memory"]
    excluded = asked.hosts(row, "excluded_hosts") or NULL
    grants = [
        f"  Nodes={each['host']} Mem={each['resources'].get('memory', 0) >> 20} GRES="
        + (f"gpu:{len(gpus)}(IDX:{','.join(gpus)})" if (gpus := each.get("gpus")) else "")
        for each in (row.grants if is_detailed else ())
    ]
    return [
        f"Partition={','.join(row.partitions)}",
        f"ReqNodeList={asked.hosts(row) or NULL} ExcNodeList={excluded}",
        f"NodeList={row.node_list}",
        f"BatchHost={row.hosts[0]}" if row.hosts else "",
        f"NumNodes={row.nodes} NumCPUs={row.cpus} NumTasks={ranks} CPUs/Task={rank_cpus} "
        "ReqB:S:C:T=0:0:*:*",
        f"TRES={asked.tres(row)}",
        f"Socks/Node=* NtasksPerN:B:S:C={row.option('ntasks-per-node') or 0}:0:*:* CoreSpec=*",
        *grants,
        f"MinCPUsNode={asked.cpus_on_a_node(row)} MinMemory{'CPU' if is_per_cpu else 'Node'}="
        f"{asked.memory(row)} MinTmpDiskNode={asked.scratch(row)}",
        f"Features={asked.features(row) or NULL}",
        f"Reservation={request['reservation']}" if "reservation" in request else "",
        f"OverSubscribe={asked.sharing(row)} Contiguous=0 "
        f"Licenses={row.option('licenses') or NULL} Network={NULL}",
    ]


def _files(row: JobRow) -> list[str]:
    values = {
        "Command": row.command or NULL,
        "WorkDir": row.folder or NULL,
        "Comment": row.job.get("comment"),
        "StdErr": row.path("stderr"),
        "StdIn": row.path("stdin"),
        "StdOut": row.path("stdout"),
        "TresPerJob": asked.gpus_of(row, "gpus"),
        "TresPerNode": asked.gres(row),
        "TresPerTask": asked.gpus_of(row, "gpus-per-task"),
    }
    lines = [f"{key}={value}" for key, value in values.items() if value]
    if mail_type := row.option("mail-type"):
        lines.append(f"MailUser={row.option('mail-user') or row.job['user']} MailType={mail_type}")
    return lines


def steps(gateway: GatewayClient, name: str | None, is_detailed: bool) -> list[list[str]]:
    ids = None if name is None else find_ids(gateway, split_ids([name]))
    rows = job_rows.fetch(gateway, ids, detailed=True, steps=True)
    found = step_rows.running_steps(rows, ids)
    if ids is not None and not found:
        raise CommandError(f"Job step {name} not found", is_verbatim=True)
    return [_step(step) for step in found]


def _step(step: StepRow) -> list[str]:
    return [
        f"StepId={step.id} UserId={identity(step.job['user'])[0]} "
        f"StartTime={moment(step.started_at)} TimeLimit={duration(step.row.time_limit)}",
        f"State={step.outcome} Partition={step.row.queue} NodeList={step.node_list}",
        f"Nodes={step.nodes} CPUs={step.cpus} Tasks={step.ranks} Name={step.name} Network={NULL}",
        f"TRES={tres(step.cpus, 0, step.nodes, 0)}",
    ]
