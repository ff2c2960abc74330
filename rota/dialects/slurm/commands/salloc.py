"""`salloc` holds an allocation while it runs one command here, by default a shell."""

import os
import signal
import subprocess
import threading
from contextlib import suppress

from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.jobs.terminal import terminal_fields
from rota.client.submit.inherited import current_folder
from rota.dialects.slurm import Fields, allocation, job_variables, submitting
from rota.dialects.slurm.errors import CommandError, print_line
from rota.dialects.slurm.options.given import GivenOptions
from rota.dialects.slurm.options.translation import Translation
from rota.dialects.slurm.rejections import JobRejected
from rota.model.errors import RotaError
from rota.model.units import parse_signal
from rota.protocol.remote_process import RemoteProcess

# The job only waits to be told its status. As an interactive job, it ends if this process dies.
_HOLDER = ["/bin/sh", "-c", 'read status; exit "${status:-1}"']
_IDLE = ["/bin/sh", "-c", "while sleep 86400; do :; done"]
_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)  # They are for the command.


def main(words: list[str]) -> int:
    given = GivenOptions("salloc")
    typed, command = given.parse(words)
    given.add_variables("SALLOC_")
    given.add(typed)
    if submitting.has_answered_help(given):
        return 0
    if command and "no-shell" in given:
        raise CommandError("--no-shell takes no command")
    kill_signal = given.read("kill-command", _kill_signal) or (signal.SIGTERM if command else None)
    allocation.patience(given)

    cluster, terminal = Cluster(), terminal_fields(with_terminal=False)
    if cluster.gateway.is_remote:
        raise CommandError("salloc works only on a machine of the cluster; use srun or sbatch")
    name = "no-shell" if "no-shell" in given else "interactive"
    try:
        translation = Translation(given, name, current_folder(), cluster.start_if_personal())
        job = Job(cluster, _submit(cluster, given, translation, terminal))
    except JobRejected as rejection:
        raise rejection.after("Job submit/allocate failed") from None
    host = allocation.wait_for_start(cluster, job.id, given).hosts[0]
    allocation.tell(given, f"Granted job allocation {job.id}")
    if "no-shell" in given:
        return 0

    # Without these two, `srun` would start its steps in the job that this command was run from.
    variables = translation.environment()
    variables = {k: v for k, v in variables.items() if k not in ("ROTA_JOB_ID", "ROTA_TASK_ID")}
    of_job = translation.variables() | job_variables.of_running_task(cluster.gateway, job.id)
    variables |= of_job | job_variables.listing(of_job)
    command = command or [os.environ.get("SHELL") or "/bin/sh"]
    try:
        process = subprocess.Popen(command, env=variables, cwd=translation.folder)
    except OSError as error:
        job.cancel()
        raise CommandError(f'Unable to exec command "{command[0]}": {error.strerror}') from None
    status = _hold_while_running(job, host, terminal["channel"], process, kill_signal)
    allocation.tell(given, f"Relinquishing job allocation {job.id}")
    return status


def _kill_signal(text: str) -> signal.Signals:
    return parse_signal(text or "TERM", must_be_catchable=False)


def _submit(
    cluster: Cluster, given: GivenOptions, translation: Translation, terminal: Fields
) -> str:
    fields: Fields = {"environment": translation.environment(), "cwd": "/"}
    if "no-shell" in given:
        fields |= {"command": _IDLE, "options": translation.options | {"stdout": os.devnull}}
    else:
        fields |= {"command": _HOLDER, "options": translation.options, "terminal": terminal}
    return str(submitting.send(cluster.gateway, given, translation, fields))


def _hold_while_running(
    job: Job, host: str, channel: str, process: "subprocess.Popen[bytes]", kill_signal: int | None
) -> int:
    """Returns the command's status. If the job ends first, the command gets `kill_signal`."""
    holder = RemoteProcess(
        job.cluster.gateway, host, channel, lambda: job.record().ended_at is None
    )
    reader, writer = os.pipe()

    def follow_holder() -> None:
        with suppress(RotaError):
            holder.relay_streams(reader)
        if process.returncode is None:
            print_line(f"salloc: Job allocation {job.id} has been revoked.")
            if kill_signal is not None:
                process.send_signal(kill_signal)

    for number in _KEYBOARD_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: process.send_signal(received))
    follower = threading.Thread(target=follow_holder, daemon=True)
    follower.start()
    status = code if (code := process.wait()) >= 0 else 128 - code
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.write(writer, b"%d\n" % status)
    follower.join()
    job.wait()
    return status
