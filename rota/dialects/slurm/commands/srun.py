"""`srun` starts a step in a job. Outside any job, it first gets a job, which then runs `srun`."""

import os
import signal
from functools import partial

from rota.client.cluster import Cluster
from rota.client.jobs import local_terminal
from rota.client.steps.booking import BookedStep, own_task
from rota.client.steps.driver import FORWARDED_SIGNALS, RankExit, StepDriver
from rota.dialects.slurm import allocation, job_variables, submitting
from rota.dialects.slurm.errors import CommandError, print_error, print_warnings
from rota.dialects.slurm.job_ids import find_ids
from rota.dialects.slurm.options.given import GivenOptions
from rota.dialects.slurm.options.table import VARIABLES
from rota.dialects.slurm.rejections import JobRejected
from rota.dialects.slurm.step_command import SlurmStep
from rota.model.errors import Busy, Refused

_IS_IN_OWN_JOB = "SLURM_ROTA_OWN_JOB"  # set for the `srun` that is the command of a job
_STEP_VARIABLES = {
    "EXPORT_ENV": "export", "GPUS_PER_TASK": "gpus-per-task", "KILL_BAD_EXIT": "kill-on-bad-exit",
    "LABELIO": "label", "MPI_TYPE": "mpi", "OPEN_MODE": "open-mode", "OVERLAP": "overlap",
    "UNBUFFEREDIO": "unbuffered",
}  # fmt: skip
_JOB_VARIABLES = {
    suffix: name
    for suffix, name in VARIABLES.items()
    if name in ("account", "constraint", "job-name", "partition", "qos", "reservation", "time")
} | {"NTASKS": "ntasks", "NNODES": "nodes", "NTASKS_PER_NODE": "ntasks-per-node"}
# These describe a job. A step takes what its job has, so in a step they get a warning.
_ONLY_FOR_JOBS = (
    "account", "begin", "comment", "constraint", "cpus-per-gpu", "dependency", "licenses",
    "kill-on-invalid-dep", "mail-type", "mail-user", "mem", "mem-per-cpu", "mem-per-gpu", "mincpus",
    "nice", "ntasks-per-gpu", "partition", "prefer", "reservation", "signal", "tmp", "wckey",
)  # fmt: skip
# In its own job, the one step takes all of the job's hosts, GPUs and time.
_TAKEN_BY_OWN_JOB = (
    "nodes", "nodelist", "nodefile", "exclude", "gres", "gpus", "gpus-per-node", "time",
    "immediate",
)  # fmt: skip


def main(words: list[str]) -> int:
    local_terminal.open_closed_streams()
    given = GivenOptions("srun")
    typed, command = given.parse(words)
    given.add_variables("SLURM_", _STEP_VARIABLES)
    given.add_variables("SRUN_", {"CPUS_PER_TASK": "cpus-per-task", "EXPORT_ENV": "export"})
    given.add(typed)
    if submitting.has_answered_help(given):
        return 0
    if given.get("mpi") == "list":
        print("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix")
        return 0
    if not command:
        raise CommandError("No command given to execute.")
    if ":" in command:
        raise CommandError('a lone ":" starts a heterogeneous job, and rota has none')

    cluster = Cluster()
    if (task := _task_to_join(cluster, given)) is not None:
        return _run_step(cluster, task, given, command)
    given.add_variables("SLURM_", _JOB_VARIABLES)
    given.add(typed)
    try:
        return _run_as_job(cluster, given, words, command)
    except JobRejected as rejection:
        raise rejection.after(allocation.HEADING) from None


def _task_to_join(cluster: Cluster, given: GivenOptions) -> str | None:
    """Inside a job, SLURM_JOB_ID may be inherited. Unsetting it asks for a new job, as in Slurm."""
    job_id = os.environ.get("SLURM_JOB_ID") or os.environ.get("SLURM_JOBID")
    if "jobid" not in given and (task := own_task()) is not None:
        return (
            None if "SLURMD_NODENAME" in os.environ and "SLURM_JOB_ID" not in os.environ else task
        )
    if not (job_id := given.get("jobid", job_id)):
        return None
    (found,) = find_ids(cluster.gateway, [job_id])
    if not found.exists or len(found.rota_ids) > 1:
        raise CommandError(
            f"Unable to confirm allocation for job {job_id}: Invalid job id specified"
        )
    return found.rota_ids[0]


def _run_step(cluster: Cluster, task: str, given: GivenOptions, words: list[str]) -> int:
    if "test-only" in given:
        raise given.refusal("test-only", "it is for a new job, and this would be a step")
    if os.environ.pop(_IS_IN_OWN_JOB, None) is None:
        print_warnings("srun", given.tuning_warnings(_ONLY_FOR_JOBS))
    else:
        for name in _TAKEN_BY_OWN_JOB:
            given.pop(name, None)
    has_variables = "jobid" not in given and "SLURM_JOB_NODELIST" in os.environ
    of_job = {} if has_variables else job_variables.of_running_task(cluster.gateway, task)
    command = SlurmStep(given, words, of_job)
    if given.get("mpi", "none") != "none" and not command.uses_mpirun:
        print_warnings("srun", ["--mpi has no effect without mpirun on PATH, or with --pty"])
    job_id = command.variables.get("SLURM_JOB_ID", task)
    try:
        step = BookedStep.book(
            cluster.gateway,
            task,
            command.request,
            lambda text: allocation.tell(given, text),
            allocation.patience(given),
        )
    except Refused as refusal:
        words_of_slurm = _why_no_step(refusal)
        raise CommandError(
            f"{refusal}\nUnable to create step for job {job_id}: {words_of_slurm}"
        ) from None

    driver = StepDriver(step, command, _report_failure)
    status = driver.run()
    if driver.is_timed_out:
        print_error("srun", f"*** STEP {job_id}.{step.number} CANCELLED DUE TO TIME LIMIT ***")
    return status


def _why_no_step(refusal: Refused) -> str:
    if isinstance(refusal, Busy):
        return "Requested nodes are busy"
    if str(refusal).startswith("the step needs") and "GPU" not in str(refusal):
        return "More processors requested than permitted"
    if "step" in str(refusal).partition(" job ")[0] or "host" in str(refusal):
        return "Requested node configuration is not available"
    return "Job/step already completing or completed, or not yet running"


def _report_failure(end: RankExit) -> None:
    how = f"Exited with exit code {end.status}" if end.status > 0 else signal.strsignal(-end.status)
    print_error("srun", f"{end.rank.host}: task {end.rank.number}: {end.problem or how}")


def _run_as_job(cluster: Cluster, given: GivenOptions, words: list[str], command: list[str]) -> int:
    from rota.client.job import Job
    from rota.client.jobs import terminal
    from rota.client.record import exit_status
    from rota.client.submit.inherited import current_folder
    from rota.dialects.slurm import environment
    from rota.dialects.slurm.options.translation import Translation

    if "overcommit" in given:
        raise given.refusal("overcommit", "it needs a job, such as one from salloc")
    SlurmStep(given, command, {})  # This checks the step's options before a job is made.
    allocation.patience(given)
    here, gateway = current_folder(), cluster.start_if_personal()
    translation = Translation(given, os.path.basename(command[0]), here, gateway)
    channel = terminal.terminal_fields(with_terminal="pty" in given)
    # The step applies --export to these, inside the job.
    export = given.get("export", "") if gateway.is_remote else ""
    variables = environment.for_new_job(export, is_remote=gateway.is_remote)
    fields = {
        "command": ["srun", *words],
        "cwd": here,
        "environment": variables | {_IS_IN_OWN_JOB: "1"},
        "options": translation.options,
        "terminal": channel,
    }
    if (job_id := submitting.send(gateway, given, translation, fields)) is None:
        return 0
    allocation.wait_for_start(cluster, job_id, given)
    job, tell = Job(cluster, job_id), partial(allocation.tell, given)
    record = terminal.attach(job, channel, tell, forwarded=FORWARDED_SIGNALS)
    if record.reason not in (None, "exit_code"):
        print_error("srun", f"job {job_id} has ended: {record.message}")
    return exit_status(record)
