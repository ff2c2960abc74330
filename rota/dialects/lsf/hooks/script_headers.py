"""Reads a script's `#BSUB` lines for `rota submit`."""

import os
import re

from rota.client.record import Fields
from rota.client.submit.other_headers import Headers
from rota.client.submit.scripts import Script
from rota.dialects.headers.new_job import NewJob
from rota.dialects.headers.script_options import Entry, ScriptOptions, Syntax
from rota.dialects.headers.values import array
from rota.dialects.lsf import values
from rota.dialects.lsf.dependencies import add_dependencies
from rota.dialects.lsf.resources import add_resources
from rota.model.jobs.ids import TaskIds
from rota.model.units import parse_signal
from rota.protocol.cluster_folder import this_host
from rota.protocol.connection import GatewayClient

_TUNING_SWITCHES = "ar hl ul"
_TUNING_VALUED = (
    "alloc_flags app C core_isolation csm D eptl ext F freq g G k L Lp mig network p ptl S sla sp "
    "T v We"
)
_SYNTAX = Syntax(
    "#BSUB",
    switches=f"B H N Ne r rn ti x {_TUNING_SWITCHES}",
    valued=(
        "a b c cwd e env eo gpu i is J Jd m M n nnodes o oo P q R u w W wa wt " + _TUNING_VALUED
    ),
    tuning=f"{_TUNING_SWITCHES} {_TUNING_VALUED}",
    refused={
        "I Ip Is IS ISp ISs IX XF tty": "for an interactive job, use `rota shell`",
        "K": "to wait for the job, submit it with `rota run`",
        "f data stage": "use --stage-in and --stage-out",
        "E Ep": "put the command in the script",
        "Q": "use --retries",
        "U": "use --reservation",
        "t": "give a time limit with -W",
        "clusters hostfile jsdl outdir pack rnc s Zs": "rota cannot honour it",
    },
)
_LOGIN_VARIABLES = ("HOME", "USER", "LOGNAME", "SHELL")
_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"


def read(script: Script, native: Fields, here: str, gateway: GatewayClient) -> Headers:
    """`native` has the options from the command line and `#ROTA` lines, which take precedence."""
    given = ScriptOptions(script, _SYNTAX)
    job = NewJob(given, native, here, gateway)
    job.options["name"] = os.path.basename(script.path)
    if entry := given.last("J"):
        _add_name_and_array(job, entry)
    if entry := given.last("env"):
        _choose_environment(job, entry)
    if entry := given.last("w"):
        add_dependencies(job, entry, gateway)
    _add_scheduling(job)
    _add_limits(job)
    add_resources(job)
    _add_files(job)
    _add_mail(job)
    _add_variables(job)
    return job.headers("lsf")


def _add_name_and_array(job: NewJob, entry: Entry) -> None:
    found = re.fullmatch(r"([^\[\]]*)(?:\[([^\[\]]*)\](%.*)?)?", entry.value)
    if found is None:
        raise entry.error("write it as NAME, NAME[1-10] or NAME[1-10]%2")
    if name := found[1].strip():
        job.set("name", entry, name)
    if found[2] is not None:
        tasks, most = entry.with_value(found[2] + (found[3] or "")).read(array)
        job.set("array", entry, tasks)
        job.options |= {"max_running": most} if most else {}


def _choose_environment(job: NewJob, entry: Entry) -> None:
    assignments = list(entry.assignments())
    if ("all", None) in assignments:
        job.inherit_all_variables()
    elif not job.is_remote:
        kept = {name: os.environ[name] for name in _LOGIN_VARIABLES if name in os.environ}
        job.environment = kept | {"PATH": _DEFAULT_PATH}
    for name, value in assignments:
        if name.startswith("~"):
            job.environment.pop(name[1:], None)
        elif value is not None or name not in ("all", "none"):
            job.set_variable(entry, name, value)


def _add_scheduling(job: NewJob) -> None:
    given = job.given
    if entry := given.last("q"):
        job.set_queues(entry, entry.value.split())
    for name, option in (("P", "project"), ("Jd", "comment")):
        if entry := given.last(name):
            job.set(option, entry, entry.value)
    if entry := given.last("b"):
        job.set("at", entry, entry.read(values.moment))
    if "H" in given:
        job.options["hold"] = True
    if entry := given.last("r", "rn"):
        job.is_rerunnable = entry.label == "-r"
    for entry in given.every("a"):
        if re.search(r"docker|singularity|apptainer", entry.value):
            raise entry.refusal("to run the job in a container, use --container")
        given.ignore(entry)


def _add_limits(job: NewJob) -> None:
    given = job.given
    for name, option in (("W", "time"), ("c", "cpu_time")):
        if (entry := given.last(name)) and (seconds := entry.read(values.duration)):
            job.set(option, entry, seconds)
    action, before = given.last("wa"), given.last("wt")
    if action and before:
        job.set("signal", before, (action.read(parse_signal), before.read(values.duration)))
    elif entry := action or before:
        raise entry.error("-wa and -wt must be given together")


def _add_files(job: NewJob) -> None:
    """Without -o, LSF mails the output. Here it goes to rota's default log."""
    given = job.given
    if entry := given.last("cwd"):
        folder = entry.value.replace("%U", job.user)
        if "%" in folder:
            raise entry.refusal("of the patterns in a folder, rota fills in only %U")
        job.set_folder(entry, folder)
    if entry := given.last("i", "is"):
        job.stdin = _path(job, entry)
    for stream, letter, ending in (("stdout", "o", "out"), ("stderr", "e", "err")):
        if entry := given.last(letter, f"{letter}o"):
            path = _path(job, entry)
            if path.endswith("/") or os.path.isdir(path):
                own_id = "{job}.{task}" if job.is_array else "{job}"
                path = os.path.join(path, f"{own_id}.{ending}")
            job.set_log(stream, entry, path, is_emptied=entry.label == f"-{letter}o")


def _path(job: NewJob, entry: Entry) -> str:
    path = entry.value.replace("%J", "{job}").replace("%I", "{task}" if job.is_array else "0")
    return os.path.join(job.folder, os.path.expanduser(path))


def _add_mail(job: NewJob) -> None:
    """A job that has -u but no file for its output is mailed about when it ends, as in LSF."""
    given = job.given
    recipients = given.last("u")
    asking = {"B": "b", "N": "ea", "Ne": "fa"}
    if not any(name in given for name in ("o", "oo", "Ne")):
        asking["u"] = "ea"
    if names := [name for name in asking if name in given]:
        letters = "".join(asking[name] for name in names)
        job.set_mail(given.every(names[0])[-1], letters + "o", recipients)


def _add_variables(job: NewJob) -> None:
    job.variables |= {
        "LSB_JOBNAME": job.name,
        "LS_SUBCWD": job.here,
        "LSB_SUB_HOST": this_host(),
        "LSB_SUB_USER": job.user,
        "LSB_PROJECT_NAME": job.native.get("project") or job.options.get("project", "default"),
    }
    if text := job.native.get("array") or job.options.get("array"):
        last = TaskIds.parse(text).ranges[-1]
        job.variables |= {"LSB_JOBINDEX_END": str(last[-1]), "LSB_JOBINDEX_STEP": str(last.step)}
