"""Translates the options of `qsub` to the fields of a request to the gateway."""

import json
import os
import re

from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.errors import JobRejected
from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.options.parser import resolve_variables_and_folder
from rota.dialects.gridengine.options.resource_requests import TO_ACCEPT, ResourceRequests
from rota.protocol.cluster_folder import this_host
from rota.protocol.connection import GatewayClient

# These options of qsub differ from rota's only in their names.
SIMPLE_OPTIONS = {
    "P": "project",
    "p": "priority",
    "js": "job_share",
    "ot": "override_tickets",
    "a": "at",
    "dl": "deadline",
}
_PLACEHOLDER = re.compile(r"\$(HOME|USER|JOB_ID|JOB_NAME|HOSTNAME|TASK_ID)")
_NO_EFFECT = {
    "masterq": "-masterq has no effect: the first host is chosen like the others",
    "c": "-c has no effect: the checkpoint environment says when",
    "display": "-display has no effect",
    "pty": "-pty has no effect: a batch job has no terminal",
}


class Translation:
    """Holds rota's `options` for a job, and warnings in `notes`.

    `given` has the options of `qsub`, and what `add_submitter` has added to them.
    """

    def __init__(self, given: Fields, site: Fields, gateway: GatewayClient) -> None:
        self._given, self._site, self._gateway = given, site, gateway
        _check_options(given)
        requests = ResourceRequests(given, site)
        self.options, self.notes = requests.options, requests.notes
        self.memory_notes = requests.memory_notes
        for key, option in SIMPLE_OPTIONS.items():
            if given.get(key, "") != "":
                self.options[option] = given[key]
        self.options["name"] = given["name"]
        if given.get("ar"):
            self.options["reservation"] = given["ar"]
        if "ckpt" in given:
            self.options["checkpoint"] = self._checkpoint(given["ckpt"])
        if "t" in given:
            self.options["array"] = values.format_task_range(given["t"])
            if given.get("tc"):
                self.options["max_running"] = given["tc"]
        if given.get("binding", "none") != "none":
            self.options["bind"] = True
            if not re.match(r"(set )?linear(_per_task)?:(\d+|slots)$", given["binding"]):
                note = "of -binding, rota only keeps the job on as many cores as it has slots"
                self.notes.append(note)
        self.notes += [text for key, text in _NO_EFFECT.items() if given.get(key)]
        for text in given.get("foreign", ()):
            self.notes.append(f"{text} is of another Grid Engine, and has no effect")

    def dependencies(self) -> Fields:
        """A name stands for all the user's unfinished jobs of that name. Unknown jobs are met."""
        options = {}
        for key, option in (("hold_jid", "after_any"), ("hold_jid_ad", "after_each_end")):
            if words := self._given.get(key):
                ids, names = values.ids_and_names(words)
                options[option] = [
                    str(job["id"])
                    for job in self._gateway.query("tasks", ids=ids, names=names)["jobs"]
                    if job["id"] in ids or job["user"] == self._given["user"]
                ]
        return options

    def path(self, key: str) -> str:
        """Picks from a list of `[[host]:]path` the path for all hosts, or else for this host."""
        entries = [
            entry.split(":", 1) if ":" in entry else ["", entry]
            for entry in self._given.get(key, "").split(",")
        ]
        here = ("", "localhost", this_host())
        usable = [entry for entry in entries if entry[0] in here]
        chosen = min(usable, key=lambda entry: entry[0], default=None)
        for entry in entries:
            if entry != chosen:
                shown = ":".join(filter(None, entry))
                note = f'-{key} has one path for all hosts, so "{shown}" is not used'
                if entry[0]:
                    note += "; a path with a colon in it needs one before it too"
                self.notes.append(note)
        return str(chosen[1]) if chosen else ""

    def stream_path(self, key: str, folder: str) -> str:
        """Returns the path of `-o`, `-e` or `-i`, with rota's placeholders for Grid Engine's."""
        given, is_array = self._given, "t" in self._given
        fills = {"HOME": given["home"], "USER": given["user"], "JOB_NAME": given["name"]}
        fills |= {"JOB_ID": "{job}", "HOSTNAME": "{host}", "TASK_ID": "{task}" if is_array else "0"}
        path = _PLACEHOLDER.sub(lambda found: str(fills[found[1]]), self.path(key))
        path = os.path.expanduser(path)
        if key == "i":
            return path
        if not path or path.endswith("/") or os.path.isdir(os.path.join(folder, path)):
            job_id = "{job}.{task}" if is_array else "{job}"
            path = os.path.join(path, f"{given['name']}.{key}{job_id}")
        if "{" not in (parent := os.path.dirname(os.path.join(folder, path))):
            self.warn_if_missing(parent)
        return path

    def warn_if_missing(self, folder: str) -> None:
        if not os.path.isdir(folder):
            note = f"there is no folder {folder}; unless it is made, the job goes into Eqw"
            self.notes.append(note)

    def dialect_fields(self, folder: str) -> Fields:
        """Returns the request's `dialect` field, with what rota's own options cannot express."""
        given = self._given
        if given.get("m") and not self._site["has_mailer"]:
            self.notes.append("no mail will be sent, since rota.yaml has no jobs.mailer")
        first, last, step = map(str, given.get("t", ["undefined"] * 3))
        variables = {name: value for name, value in given.get("v", {}).items() if value is not None}
        variables |= dict.fromkeys(("JOB_NAME", "REQUEST", "REQNAME"), given["name"])
        variables |= {"SGE_TASK_FIRST": first, "SGE_TASK_LAST": last, "SGE_TASK_STEPSIZE": step}
        variables["SGE_ACCOUNT"] = given.get("A", "sge")
        variables |= {"SGE_CWD_PATH": folder, "SGE_CELL": "default"}
        variables |= {f"SGE_O_{key.upper()}": value for key, value in given["submitter"].items()}
        return {
            "name": "gridengine",
            "origin": json.dumps(given),
            "variables": variables,
            "stdin": self.stream_path("i", folder) or None,
            "notify": bool(given.get("notify")),
            "rerunnable": bool(given.get("r")),
            "mail_on": given.get("m", ""),
            "mail_to": given.get("M") or [given["user"]],
        }

    def _checkpoint(self, name: str) -> str:
        if name not in self._site["checkpoints"]:
            raise JobRejected(
                f'job rejected: the requested checkpointing environment "{name}" does not exist',
                f"{TO_ACCEPT}checkpoints: {{{name}: {{when: loss}}}}",
            )
        return name


def add_submitter(given: Fields, default_name: str, here: str, gateway: GatewayClient) -> None:
    """Adds to `given` the job's name, who submits it, and from where."""
    submitter = {"workdir": here, "host": this_host()}
    if gateway.is_remote:  # The job gets this folder, and nothing of the user's account here.
        given |= {"user": gateway.user, "home": here, "login_shell": "/bin/sh"}
    else:
        given |= _local_account()
        recorded = ("HOME", "LOGNAME", "PATH", "SHELL", "TZ", "MAIL")
        submitter = {
            key.lower(): os.environ[key] for key in recorded if key in os.environ
        } | submitter
    given["submitter"], (given["uid"], given["gid"]) = submitter, gateway.ids
    given["name"] = given.get("N") or re.sub(r"[\s/:@\\*?]", "_", default_name)[:500]
    resolve_variables_and_folder(given, here)


def _local_account() -> Fields:
    import pwd

    uid = os.getuid()
    try:
        account = pwd.getpwuid(uid)
        user, home, shell = account.pw_name, account.pw_dir, account.pw_shell
    except KeyError:
        user, home, shell = str(uid), "/", "/bin/sh"
    home = os.environ.get("HOME") or home
    return {"user": user, "home": home, "login_shell": shell}


def _check_options(given: Fields) -> None:
    if (name := given.get("N")) is not None:
        invalid = f'denied: "{name}" is not a valid object name'
        if not name:
            raise JobRejected("denied: the job has no name")
        if name[0].isdigit():
            raise JobRejected(f"{invalid} (cannot start with a digit)")
        if found := re.search(r"[\s:@\\*?]", name):
            raise JobRejected(f"{invalid} (it has {found[0]!r})")
    if "t" in given and given["t"][0] < 1:
        raise JobRejected("job rejected: 0 is an invalid task id")
    if "t" not in given and given.get("tc"):
        raise JobRejected('invalid "task concurrency" value in job request')
    if "t" not in given and "hold_jid_ad" in given:
        reason = 'Can only specify "-hold_jid_ad" option with an array job (using "-t" option)'
        raise JobRejected(reason)
    if "jsv" in given:
        advice = "A site can check jobs with jobs.submit_hook."
        raise JobRejected("rota runs no job submission verifiers", advice)
