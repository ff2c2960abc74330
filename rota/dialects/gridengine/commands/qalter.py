"""`qalter` changes the options that a job was submitted with, and translates them again."""

from rota.client.cluster import Cluster
from rota.client.submit.inherited import current_folder
from rota.dialects.gridengine import Fields, job_builder, job_lists
from rota.dialects.gridengine.arguments import user_at_host
from rota.dialects.gridengine.commands.qhold import change_holds
from rota.dialects.gridengine.errors import CommandError, JobRejected
from rota.dialects.gridengine.options.parser import OptionParser, resolve_variables_and_folder
from rota.dialects.gridengine.options.translation import SIMPLE_OPTIONS, Translation
from rota.dialects.gridengine.stored_request import qsub_options
from rota.dialects.gridengine.usage_and_warnings import print_help, print_warnings, usage
from rota.model.errors import Refused
from rota.protocol.connection import GatewayClient

# Grid Engine's confirmations call the options by these names.
_LABELS = {
    "a": "start time", "A": "account", "ar": "advance reservation", "wd": "working directory",
    "e": "stderr path list", "o": "stdout path list", "i": "stdin path list", "P": "project",
    "R": "reservation behaviour", "j": "output merge behaviour", "hard": "hard resource list",
    "soft": "soft resource list", "m": "mail options", "M": "mail list", "N": "job name",
    "notify": "notify behaviour", "q": "hard queue list", "soft_q": "soft queue list",
    "r": "restart behaviour", "S": "shell list", "v": "environment", "pe": "parallel environment",
    "hold_jid": "job id hold list", "hold_jid_ad": "job id hold list", "tc": "task concurrency",
    "dl": "deadline time", "context": "context", "binding": "binding", "args": "job arguments",
}  # fmt: skip
_NUMBER_LABELS = {"p": "scheduling priority", "js": "job share", "ot": "override tickets"}

# Each of these options of qalter sets one option of rota, so it works on any job.
_ONE_TO_ONE = SIMPLE_OPTIONS | {"N": "name", "ar": "reservation", "tc": "max_running"}
# A change to any request for resources resets those of rota's options that are no longer requested.
_RESOURCE_KEYS = {"hard", "soft", "q", "soft_q", "pe"}
_RESOURCE_OPTIONS = (
    "resource", "prefer", "host", "queue", "pe", "memory", "slot_memory", "gpus", "gpu_type",
    "time", "cpu_time", "soft_time", "soft_cpu_time", "soft_memory", "slots",
)  # fmt: skip
_DEPENDENCY_KEYS = {"hold_jid", "hold_jid_ad"}
_FIXED = ("t", "b", "V", "now", "sync", "shell", "C", "terse", "cleared", "binding", "ckpt")


def main(words: list[str]) -> int:
    try:
        changes, others = _parse(words)
    except CommandError as error:
        raise CommandError(f"qalter: {error}", error.status) from None
    users = changes.pop("u", None)
    if changes.pop("help", False):
        return print_help("qalter")
    if not others and users is None:
        raise CommandError(f"{usage('qalter')}\nERROR! no job is named")
    for key in _FIXED:
        if key in changes:
            option = "clear" if key == "cleared" else key
            raise CommandError(f"qalter: -{option} cannot be changed after submission", 2)
    resolve_variables_and_folder(changes, current_folder())

    gateway = Cluster().gateway
    entries = job_lists.find_jobs(gateway, others or ["*"], users=users, detailed=True)
    level, hold = changes.pop("w", "n"), changes.pop("h", None)
    is_dry_run = changes.pop("verify", False) or level in "vp"
    if changes:
        job_lists.refuse_tasks(entries)
    status = 0
    for entry in entries:
        if not entry.jobs:
            print(entry.not_found_message(users))
            status = 1
        for job in entry.jobs:
            if is_dry_run:
                status |= _verify(gateway, job)
            elif changes:
                status |= _alter(gateway, job, changes, must_fit=level == "e")
    if hold is not None and not is_dry_run:
        action = "hold" if hold.islower() and hold != "n" else "release"
        change_holds(gateway, [entry for entry in entries if entry.jobs], action, hold)
    return status


def _parse(words: list[str]) -> tuple[Fields, list[str]]:
    """Options may come before and after the jobs. The script's new arguments come after `--`."""
    parser, jobs = OptionParser(altering=True), list[str]()
    if "--" in words:
        words, parser.given["args"] = words[: words.index("--")], words[words.index("--") + 1 :]
    while True:
        words = parser.parse_words(words)
        for tasks in parser.given.pop("t", ()) if jobs else ():
            jobs[-1] = job_lists.with_tasks(jobs[-1], tasks)
        if not words:
            break
        jobs.append(words.pop(0))
    print_warnings("qalter", parser.notes)
    return parser.given, jobs


def _verify(gateway: GatewayClient, job: Fields) -> int:
    why = gateway.query("why", id=str(job["id"]))
    if why["state"] != "pending":
        print("verification: job is already running or is held")
        return 0
    for reason in why["reasons"]:
        print(f"Job {job['id']}: {reason['message']}")
    can_start = why["expected_start"] is not None
    print(f"verification: {'found suitable queue(s)' if can_start else 'no suitable queues'}")
    return 0 if can_start else 1


def _alter(gateway: GatewayClient, job: Fields, changes: Fields, *, must_fit: bool) -> int:
    try:
        fields = _request_fields(gateway, job, changes)
        select = {"ids": [str(job["id"])]}
        reply = gateway.change("alter", select=select, must_fit=must_fit, **fields)
        if reply["unaffected"]:
            raise Refused(reply["unaffected"][0])
    except (JobRejected, Refused) as error:
        circle = f'job "{job["id"]}" may not be its own jobnet predecessor'
        print(f"denied: {circle if str(error).endswith('wait for itself') else error}")
        return 1

    print_warnings("qalter", reply["notes"])
    for key, value in changes.items():
        if key in _NUMBER_LABELS:
            print(f"{user_at_host()} sets {_NUMBER_LABELS[key]} of job {job['id']} to {value}")
        elif key in _LABELS:
            print(f"modified {_LABELS[key]} of job {job['id']}")
    return 0


def _request_fields(gateway: GatewayClient, job: Fields, changes: Fields) -> Fields:
    """A list such as that of `-l` replaces the old one, but changes to the context add up."""
    not_from_qsub = f"job {job['id']} was not submitted with qsub; use `rota alter`"
    other_keys = changes.keys() - _ONE_TO_ONE.keys()
    if not qsub_options(job) and other_keys:
        raise Refused(not_from_qsub)
    before = qsub_options(job) or {"t": job["array"] and [1, 1, 1]}
    given = {key: value for key, value in (before | changes).items() if value is not None}
    given["name"] = changes.get("N", job["name"])
    given["context"] = before.get("context", []) + changes.get("context", [])

    translation = Translation(given, gateway.query("site_info"), gateway)
    touched = [_ONE_TO_ONE[key] for key in changes if key in _ONE_TO_ONE]
    if other_keys & _RESOURCE_KEYS:
        touched += _RESOURCE_OPTIONS
        if "cpus" in translation.options:
            touched.append("cpus")
    fields: Fields = {"options": {name: translation.options.get(name) for name in touched}}
    if other_keys & _DEPENDENCY_KEYS:
        fields["dependencies"] = translation.dependencies()
    if "script" in given:  # A job from `rota submit` with `#$` lines has options, but not this.
        launch = job_builder.launch_fields(given, translation)
        options = launch.pop("options")
        fields["launch"] = launch | {key: options.get(key) for key in ("stdout", "stderr")}
    elif other_keys - _RESOURCE_KEYS - _DEPENDENCY_KEYS:
        raise Refused(not_from_qsub)
    print_warnings("qalter", translation.notes)
    return fields
