"""Imports the settings of `slurm.conf` that apply to the whole cluster, and reports the rest."""

import re
import shlex

from rota.dialects.slurm.importer.settings_builder import Draft
from rota.model.units import format_duration

_DEFAULT_KILL_WAIT = 30

# The keys that only set up Slurm's daemons. The report leaves out their values, such as passwords.
_DAEMON_KEYS = re.compile(
    r"accountingstor.*|acctgather.*|auth.*|backup.*|bcast.*|control(machine|addr)|cred.*|crypto.*"
    r"|defaultstorage.*|extsensors.*|groupupdate.*|jobacctgather.*|jobcomp.*|jobcredential.*"
    r"|slurm(ctld|d|user|sched).*|switch.*|launch.*|mpi.*|task(plugin|pluginparam)|proctracktype"
    r"|(batchstart|eio|getenv|message|tcp|unkillablestep)timeout|clustername|cachegroups"
    r"|communicationparameters|completewait|debugflags|epilogmsgtime|fastschedule|grestypes"
    r"|hashplugin|inactivelimit|logtimeformat|maxdbdmsgs|maxnodecount|minjobage|plugindir"
    r"|prioritycalcperiod|prologflags|reconfigflags|returntoservice|routeplugin|schedulerport"
    r"|srunportrange|statesavelocation|tlstype|treewidth"
)
_HARMLESS = {
    "schedulertype": "sched/backfill", "selecttype": "select/cons_tres|select/cons_res",
    "selecttypeparameters": "cr_cpu|cr_cpu_memory|cr_core|cr_core_memory",
    "enforcepartlimits": "yes|any|all", "topologyplugin": "topology/none|topology/default",
    "checkpointtype": "checkpoint/none", "trackwckey": "no", "usepam": "0|no",
    **dict.fromkeys((
        "waittime", "overtimelimit", "resvoverrun", "vsizefactor", "killonbadexit", "jobfileappend",
        "healthcheckinterval", "propagateprioprocess", "defmempergpu", "defcpupergpu", "jobrequeue",
        "priorityweightassoc", "priorityweightpartition", "priorityweightqos",
    ), "0"),
}  # fmt: skip
_AS_USER = "a queue's prolog and epilog run as the job's user, and not as root"
_ONCE = "a queue's prolog and epilog run once for each job, and cannot set variables"
_REASONS = {
    "prolog": _AS_USER,
    "epilog": _AS_USER,
    "taskprolog": _ONCE,
    "taskepilog": _ONCE,
    "maxarraysize": "an array of any size is accepted",
    "maxjobcount": "caps.queued_per_user limits each user's jobs instead",
    "jobrequeue": "a job runs again after the loss of a node only with --requeue",
    "jobsubmitplugins": "write the rules as a jobs.submit_hook",
    "healthcheckprogram": "see execution.sensors",
    "privatedata": "users see the names, requests and usage of each other's jobs",
    "priorityweightqos": "rota has no QOS",
    "priorityweightpartition": "only PriorityTier sets a queue's priority",
    "schedulertype": "rota backfills",
    "selecttype": "jobs share a node unless they give --exclusive",
}


def import_cluster(draft: Draft) -> None:
    cluster = draft.cluster
    wait = cluster.take("KillWait")
    seconds = wait.number() if wait.text else _DEFAULT_KILL_WAIT
    draft.section("jobs")["kill_grace"] = format_duration(seconds, exact=True)
    if first := cluster.take("FirstJobId").number():
        draft.section("scheduler")["first_job_id"] = first
    if seconds := cluster.take("SlurmdTimeout").number():
        draft.section("scheduler")["host_grace"] = format_duration(seconds, exact=True)
    if (folder := cluster.take("TmpFS").text) not in ("", "/tmp"):
        draft.section("execution")["scratch"] = folder
    if (mailer := cluster.take("MailProg")).text:
        draft.section("jobs")["mailer"] = shlex.quote(mailer.text)
        how = "it runs as the user who starts the cluster, and gets no SLURM_ variables"
        draft.differs(mailer, how)


def report_rest(draft: Draft) -> None:
    for_daemons = []
    for setting in draft.cluster.rest(_HARMLESS):
        if _DAEMON_KEYS.fullmatch(setting.key.lower()):
            for_daemons.append(setting.key)
        else:
            draft.omit(setting, _REASONS.get(setting.key.lower(), ""))
    if for_daemons:
        draft.omissions.append(f"the settings of Slurm's daemons: {', '.join(for_daemons)}")
