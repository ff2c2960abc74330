"""Reads a script's `#PBS` lines for `rota submit`."""

import os

from rota.client.record import Fields
from rota.client.submit.other_headers import Headers
from rota.client.submit.scripts import Script
from rota.dialects.headers.new_job import NewJob
from rota.dialects.headers.script_options import ScriptOptions, Syntax
from rota.dialects.headers.values import array
from rota.dialects.pbs import values
from rota.dialects.pbs.attributes import add_attributes
from rota.dialects.pbs.logs import add_logs, expand_variables
from rota.dialects.pbs.resources import add_resources
from rota.model.errors import Invalid
from rota.protocol.cluster_folder import this_host
from rota.protocol.connection import GatewayClient
from rota.protocol.options.value_types import whole_number

_SYNTAX = Syntax(
    "#PBS",
    switches="f h n V X z",
    valued="a A b c C d e j J k l m M N o p P q r R S t u v w W",
    tuning="b c C f R X z",
    refused={
        "I x G": "for an interactive job, use `rota shell`",
        "F": "give the arguments after the script's name",
        "D L T": "rota cannot honour it",
    },
)
_SUBMITTERS_VARIABLES = ("HOME", "LANG", "MAIL", "PATH", "SHELL", "TZ")
# rota's letters for each of PBS's. A job that is ended by the scheduler has ended, too.
_MAIL_LETTERS = {"a": "a", "b": "b", "e": "ea", "f": "f", "j": "", "n": "", "p": ""}


def read(script: Script, native: Fields, here: str, gateway: GatewayClient) -> Headers:
    """`native` has the options from the command line and `#ROTA` lines, which take precedence."""
    job = NewJob(ScriptOptions(script, _SYNTAX), native, here, gateway)
    job.options["name"] = os.path.basename(script.path)
    _add_identity(job)
    _add_scheduling(job)
    _add_variables(job)
    starts_here = add_resources(job)
    add_attributes(job)
    add_logs(job)
    _add_folder(job, starts_here)
    _add_mail(job)
    _choose_shell(job, script)
    return job.headers("pbs")


def _add_identity(job: NewJob) -> None:
    given = job.given
    if entry := given.last("N"):
        job.set("name", entry, entry.value)
    project, account = given.last("P"), given.last("A")
    if entry := project or account:
        job.set("project", entry, entry.value)
    if account is not None:
        job.variables["PBS_ACCOUNT"] = account.value
        if project is not None and project.value != account.value:
            given.note(account, "the job is charged to the project of -P")
    if entry := given.last("u"):
        users = {each.partition("@")[0] for each in entry.value.split(",")}
        if users != {job.user}:
            raise entry.refusal("a job runs as the user who submits it")


def _add_scheduling(job: NewJob) -> None:
    given = job.given
    if entry := given.last("q"):
        queue = entry.value.partition("@")[0]  # The rest names a PBS server.
        job.set_queues(entry, [queue] if queue else [])
    if entry := given.last("t", "J"):
        tasks, most = entry.read(array)
        job.set("array", entry, tasks)
        job.options |= {"max_running": most} if most else {}
    if entry := given.last("a"):
        job.set("at", entry, entry.read(values.moment))
    if entry := given.last("p"):
        if (priority := entry.read(whole_number(-1024, 1023))) > 0:
            given.ignore(entry)  # Only operators may go above 0.
        elif priority < 0:
            job.options["priority"] = max(priority, -1023)
    if entry := given.last("r"):
        if entry.value.lower() not in ("y", "n"):
            raise entry.error("write y or n")
        job.is_rerunnable = entry.value.lower() == "y"
    if "h" in given:
        job.options["hold"] = True
    job.layout.is_exclusive = "n" in given


def _add_variables(job: NewJob) -> None:
    """A local job always gets the submitter's variables, as with -V, since no login shell runs."""
    if "V" in job.given:
        job.inherit_all_variables()
    inherited = [name for name in _SUBMITTERS_VARIABLES if name in job.environment]
    job.variables |= {f"PBS_O_{name}": job.environment[name] for name in inherited}
    job.variables |= {
        "PBS_JOBNAME": job.name,
        "PBS_ENVIRONMENT": "PBS_BATCH",
        "ENVIRONMENT": "BATCH",
        "PBS_O_WORKDIR": job.here,
        "PBS_O_HOST": this_host(),
        "PBS_O_LOGNAME": job.user,
        "PBS_O_SYSTEM": "Linux",
        "PBS_TASKNUM": "1",
        "PBS_VNODENUM": "0",
    }
    for entry in job.given.every("v"):
        for name, value in entry.assignments():
            job.set_variable(entry, name, value)


def _add_folder(job: NewJob, starts_here: bool) -> None:
    """A snapshot and staged files are relative to the job's folder, so that must not be home."""
    work, start = job.given.last("w"), job.given.last("d")
    for entry, variable in ((work, "PBS_O_WORKDIR"), (start, "PBS_O_INITDIR")):
        if entry is not None:
            job.set_folder(entry, expand_variables(job, entry.value))
            job.variables[variable] = job.folder
    uses_copy = job.is_remote or any(map(job.native.get, ("snapshot", "stage_in", "stage_out")))
    if not (work or start or starts_here or uses_copy or "cwd" in job.native):
        job.options["cwd"] = home = os.path.expanduser("~")
        if not os.path.isdir(home):
            raise Invalid(f"a #PBS job starts in {home}, but there is no such folder; give --cwd")
    job.variables["PBS_JOBDIR"] = job.folder


def _add_mail(job: NewJob) -> None:
    events, recipients = job.given.last("m"), job.given.last("M")
    if (entry := events or recipients) is None:
        return
    given = events.value.replace(",", "") if events else "a"
    if not set(given) <= _MAIL_LETTERS.keys():
        raise entry.error("write n, or any of a (abort), b (begin), e (end) and f (failure)")
    if letters := "".join(_MAIL_LETTERS[letter] for letter in given):
        job.set_mail(entry, letters if "j" in given else letters + "o", recipients)


def _choose_shell(job: NewJob, script: Script) -> None:
    """PBS starts the shell of -S or the user's own, which runs the script by its `#!` line."""
    entry = job.given.last("S")
    shells = entry.value.split(",") if entry else [job.environment.get("SHELL") or "/bin/sh"]
    shell = min(shells, key=lambda each: "@" in each).partition("@")[0]
    if script.interpreter != ["/bin/sh"]:
        return
    # Where `-S /bin/bash` and `#!/bin/sh` stand together, /bin/sh was bash.
    if not script.content.startswith(b"#!") or (entry and shell.endswith("/bash")):
        script.interpreter = [shell]
