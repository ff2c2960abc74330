"""qalter: the job's options as they were given are changed, and translated afresh."""

from __future__ import annotations

import json

from rota.client.cluster import Cluster
from rota.client.submit.submission import current_folder
from rota.dialects.gridengine import arguments, hold_release, job_builder
from rota.dialects.gridengine.errors import Complaint, Rejection
from rota.dialects.gridengine.messages import complain, print_help, usage
from rota.dialects.gridengine.options.parser import Reader
from rota.dialects.gridengine.options.translation import Translation, resolve
from rota.model.errors import Refused

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rota.protocol.connection import Gateway

    Fields = dict[str, Any]

_CALLED = {
    "a": "start time", "A": "account", "ar": "advance reservation", "wd": "working directory",
    "e": "stderr path list", "o": "stdout path list", "i": "stdin path list", "P": "project",
    "R": "reservation behaviour", "j": "output merge behaviour", "hard": "hard resource list",
    "soft": "soft resource list", "m": "mail options", "M": "mail list", "N": "job name",
    "notify": "notify behaviour", "q": "hard queue list", "soft_q": "soft queue list",
    "r": "restart behaviour", "S": "shell list", "v": "environment", "pe": "parallel environment",
    "hold_jid": "job id hold list", "hold_jid_ad": "job id hold list", "tc": "task concurrency",
    "dl": "deadline time", "context": "context", "binding": "binding",
    "args": "job arguments",
}  # fmt: skip
_NUMBERS = {"p": "scheduling priority", "js": "job share", "ot": "override tickets"}

# The options of rota that each option of qalter bears on. Those that it does not set are reset.
_RESOURCES = (
    "resource", "prefer", "host", "queue", "pe", "memory", "slot_memory", "gpus", "gpu_type",
    "time", "cpu_time", "soft_time", "soft_cpu_time", "soft_memory", "slots",
)  # fmt: skip
_OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("hard", "soft", "q", "soft_q", "pe"), _RESOURCES),
    "N": ("name",), "P": ("project",), "p": ("priority",), "js": ("job_share",),
    "ot": ("override_tickets",), "a": ("at",), "dl": ("deadline",), "ar": ("reservation",),
    "tc": ("max_running",),
}  # fmt: skip
_FIXED = ("t", "b", "V", "now", "sync", "shell", "C", "terse", "cleared", "binding", "ckpt")


def main(words: list[str]) -> int:
    try:
        changes, others = _read(words)
    except Complaint as error:
        raise Complaint(f"qalter: {error}", error.status) from None
    users = changes.pop("u", None)
    if changes.pop("help", False):
        return print_help("qalter")
    if not others and users is None:
        raise Complaint(f"{usage('qalter')}\nERROR! no job is named")
    for key in _FIXED:
        if key in changes:
            raise Complaint(
                f"qalter: -{key.removesuffix('ed')} cannot be changed after submission", 2
            )
    resolve(changes, current_folder())

    gateway = Cluster().gateway
    named = arguments.find(gateway, others or ["*"], users=users, detailed=True)
    level, hold = changes.pop("w", "n"), changes.pop("h", None)
    is_trial = changes.pop("verify", False) or level in "vp"
    if changes:
        arguments.refuse_tasks(named)
    status = 0
    for each in named:
        if not each.jobs:
            print(arguments.missing(each, users))
            status = 1
        for job in each.jobs:
            status |= _verify(gateway, job) if is_trial else _alter(gateway, job, changes, level)
    if hold is not None and not is_trial:
        hold_release.change(
            gateway, [each for each in named if each.jobs], hold.islower() and hold != "n", hold
        )
    return status


def _read(words: list[str]) -> tuple[Fields, list[str]]:
    """Options may come before and after the jobs, and the script's arguments after `--`."""
    reader, jobs = Reader(altering=True), list[str]()
    if "--" in words:
        words, reader.given["args"] = words[: words.index("--")], words[words.index("--") + 1 :]
    while True:
        words = reader.words(words)
        for tasks in reader.given.pop("t", ()) if jobs else ():
            jobs[-1] = arguments.with_tasks(jobs[-1], tasks)
        if not words:
            break
        jobs.append(words.pop(0))
    for note in reader.notes:
        complain(f"qalter: warning: {note}")
    return reader.given, jobs


def _verify(gateway: Gateway, job: Fields) -> int:
    why = gateway.ask("why", id=str(job["id"]))
    if why["state"] != "pending":
        print("verification: job is already running or is held")
        return 0
    for reason in why["reasons"]:
        print(f"Job {job['id']}: {reason['message']}")
    is_possible = why["expected_start"] is not None
    print(f"verification: {'found suitable queue(s)' if is_possible else 'no suitable queues'}")
    return int(not is_possible)


def _alter(gateway: Gateway, job: Fields, changes: Fields, level: str) -> int:
    if not changes:
        return 0
    try:
        request = _request(gateway, job, changes)
        answer = gateway.tell(
            "alter", select={"ids": [str(job["id"])]}, must_fit=level == "e", **request
        )
        if answer["unaffected"]:
            raise Refused(answer["unaffected"][0])
    except (Rejection, Refused) as error:
        print(f"denied: {error}")
        return 1

    for note in answer["notes"]:
        complain(f"qalter: warning: {note}")
    caller = arguments.caller()
    for key, value in changes.items():
        if key in _NUMBERS:
            print(f"{caller} sets {_NUMBERS[key]} of job {job['id']} to {value}")
        elif key in _CALLED:
            print(f"modified {_CALLED[key]} of job {job['id']}")
    return 0


def _request(gateway: Gateway, job: Fields, changes: Fields) -> Fields:
    """A list such as that of -l replaces the old one, but the context grows."""
    if job["origin"] is None and (
        changes.keys() - _OPTIONS.keys() or any(_OPTIONS[key] is _RESOURCES for key in changes)
    ):
        raise Refused(f"job {job['id']} was not submitted with qsub; use `rota alter`")
    before = json.loads(job["origin"] or "{}") or {
        "name": job["name"],
        "t": job["array"] and [1, 1, 1],
    }
    given = {key: value for key, value in (before | changes).items() if value is not None}
    given["name"] = changes.get("N", job["name"])
    given["context"] = before.get("context", []) + changes.get("context", [])

    translation = Translation(given, gateway.ask("site_info"), gateway)
    touched = {name for key in changes for name in _OPTIONS.get(key, ())}
    options = {name: translation.options.get(name) for name in touched}
    if "slots" in touched and "cpus" in translation.options:
        options["cpus"] = translation.options["cpus"]
    request: Fields = {"options": options}
    if "hold_jid" in changes or "hold_jid_ad" in changes:
        request["dependencies"] = translation.dependencies()
    if job["origin"] is not None and "script" in given:
        fields = job_builder.launch_fields(given, translation)
        streams = {key: fields["options"].get(key) for key in ("stdout", "stderr")}
        request["launch"] = {
            key: fields[key] for key in ("command", "interpreter", "cwd", "dialect")
        } | streams
    elif changes.keys() - _OPTIONS.keys() - {"hold_jid", "hold_jid_ad"}:
        raise Refused(f"job {job['id']} was not submitted with qsub; use `rota alter`")
    for note in translation.notes:
        complain(f"qalter: warning: {note}")
    return request
