"""qsub's options as the fields of a request to the gateway."""

from __future__ import annotations

import json
import os
import re

from rota.dialects.gridengine.errors import Rejection
from rota.dialects.gridengine.options.resource_requests import TO_ACCEPT, Demands

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rota.protocol.connection import Gateway

    Fields = dict[str, Any]

_SAME = {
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
    """`given` has the options, and under `name`, `user` and `home` what the job goes by."""

    def __init__(self, given: Fields, site: Fields, gateway: Gateway) -> None:
        self._given, self._site, self._gateway = given, site, gateway
        _check(given)
        demands = Demands(given, site)
        self.notes, self.sums = demands.notes, demands.sums
        self.options = demands.options | {
            ours: given[key] for key, ours in _SAME.items() if given.get(key, "") != ""
        }
        self.options["name"] = given["name"]
        if given.get("ar"):
            self.options["reservation"] = given["ar"]
        if "ckpt" in given:
            self.options["checkpoint"] = self._checkpoint(given["ckpt"])
        if "t" in given:
            first, last, step = given["t"]
            self.options["array"] = f"{first}-{last}:{step}"
            self.options |= {"max_running": given["tc"]} if given.get("tc") else {}
        if given.get("binding", "none") != "none":
            self.options["bind"] = True
            if not re.match(r"(set )?linear(_per_task)?:(\d+|slots)$", given["binding"]):
                self.notes.append(
                    "of -binding, rota only keeps the job on as many cores as it has slots"
                )
        self.notes += [text for key, text in _NO_EFFECT.items() if given.get(key)]
        self.notes += [
            f"{text} is of another Grid Engine, and has no effect"
            for text in given.get("foreign", ())
        ]

    def dependencies(self) -> Fields:
        """A name stands for all the user's unfinished jobs of that name. Unknown ones are met."""
        found = {}
        for key, ours in (("hold_jid", "after_any"), ("hold_jid_ad", "after_each_end")):
            if words := self._given.get(key):
                ids = [int(word) for word in words if is_number(word)]
                names = [word for word in words if not is_number(word)]
                jobs = self._gateway.ask("tasks", ids=ids, names=names)["jobs"]
                own = (
                    job for job in jobs if job["id"] in ids or job["user"] == self._given["user"]
                )
                found[ours] = [str(job["id"]) for job in own]
        return found

    def path(self, key: str) -> str:
        """From a list of `[[host]:]path`: the one for all hosts, or else for this one."""
        entries = [
            entry.split(":", 1) if ":" in entry else ["", entry]
            for entry in self._given.get(key, "").split(",")
        ]
        here = ("", "localhost", os.uname().nodename)
        usable = sorted((each for each in entries if each[0] in here), key=lambda each: each[0])
        for entry in entries:
            if entry not in usable[:1]:
                shown = ":".join(filter(None, entry))
                colon = "; a path with a colon in it needs one before it too" * bool(entry[0])
                self.notes.append(
                    f'-{key} has one path for all hosts, so "{shown}" is not used{colon}'
                )
        return str(usable[0][1]) if usable else ""

    def output(self, key: str, folder: str) -> str:
        """The path for `o`, `e` or `i`, with rota's placeholders."""
        given, is_array = self._given, "t" in self._given
        usual = f"{given['name']}.{key}{{job}}" + ".{task}" * is_array
        path = self.path(key)

        meant = {"HOME": given["home"], "USER": given["user"], "JOB_NAME": given["name"]}
        meant |= {"JOB_ID": "{job}", "HOSTNAME": "{host}", "TASK_ID": "{task}" if is_array else "0"}
        path = os.path.expanduser(_PLACEHOLDER.sub(lambda found: str(meant[found[1]]), path))
        if key == "i":
            return path
        if not path or path.endswith("/") or os.path.isdir(os.path.join(folder, path)):
            path = os.path.join(path, usual)
        parent = os.path.dirname(os.path.join(folder, path))
        if "{" not in parent and not os.path.isdir(parent):
            self.notes.append(
                f"there is no folder {parent}; unless it is made, the job goes into Eqw"
            )
        return path

    def extras(self, folder: str) -> Fields:
        """What only a job from Grid Engine has."""
        given = self._given
        mail_to = given.get("M") or [given["user"]]
        if given.get("m") and not self._site["has_mailer"]:
            self.notes.append("no mail will be sent, since rota.yaml has no jobs.mailer")
        first, last, step = map(str, given.get("t", ["undefined"] * 3))
        variables = {name: value for name, value in given.get("v", {}).items() if value is not None}
        variables |= dict.fromkeys(("JOB_NAME", "REQUEST", "REQNAME"), given["name"])
        variables |= {"SGE_TASK_FIRST": first, "SGE_TASK_LAST": last, "SGE_TASK_STEPSIZE": step}
        variables |= {
            "SGE_ACCOUNT": given.get("A", "sge"),
            "SGE_CWD_PATH": folder,
            "SGE_CELL": "default",
        }
        variables |= {f"SGE_O_{key.upper()}": value for key, value in given["submitter"].items()}
        return {
            "name": "gridengine",
            "origin": json.dumps(given),
            "variables": variables,
            "stdin": self.output("i", folder) or None,
            "notify": bool(given.get("notify")),
            "rerunnable": bool(given.get("r")),
            "mail_on": given.get("m", ""),
            "mail_to": mail_to,
        }

    def _checkpoint(self, name: str) -> str:
        if name not in self._site["checkpoints"]:
            raise Rejection(
                f'job rejected: the requested checkpointing environment "{name}" does not exist',
                f"{TO_ACCEPT}checkpoints: {{{name}: {{when: loss}}}}",
            )
        return name


def is_number(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 19


def identify(given: Fields, default_name: str, here: str) -> None:
    """Add who submits and from where, and take the values of `-v NAME` from the environment."""
    import pwd

    try:
        account = pwd.getpwuid(os.getuid())
        user, home, shell = account.pw_name, account.pw_dir, account.pw_shell
    except KeyError:
        user, home, shell = str(os.getuid()), "/", "/bin/sh"
    home = os.environ.get("HOME") or home
    submitter = {
        key.lower(): os.environ[key]
        for key in ("HOME", "LOGNAME", "PATH", "SHELL", "TZ", "MAIL")
        if key in os.environ
    }
    given["submitter"] = submitter | {"workdir": here, "host": os.uname().nodename}
    given |= {
        "user": user,
        "home": home,
        "login_shell": shell,
        "uid": os.getuid(),
        "gid": os.getgid(),
    }
    given["name"] = given.get("N") or re.sub(r"[\s/:@\\*?]", "_", default_name)[:500]
    resolve(given, here)


def resolve(given: Fields, here: str) -> None:
    if "v" in given:
        given["v"] = {
            name: os.environ.get(name) if value is None else value
            for name, value in given["v"].items()
        }
    if "wd" in given:
        folder = re.sub(r"^\$HOME\b", "~", given["wd"])
        given["wd"] = os.path.normpath(os.path.join(here, os.path.expanduser(folder)))


def _check(given: Fields) -> None:
    name = given.get("N", "x")
    if name[:1].isdigit():
        raise Rejection(f'denied: "{name}" is not a valid object name (cannot start with a digit)')
    if not name or (found := re.search(r"[\s:@\\*?]", name)):
        raise Rejection(
            f'denied: "{name}" is not a valid object name (it has {found[0]!r})'
            if name and found
            else "denied: the job has no name"
        )
    if "t" in given and given["t"][0] < 1:
        raise Rejection("job rejected: 0 is an invalid task id")
    if "t" not in given and given.get("tc"):
        raise Rejection('invalid "task concurrency" value in job request')
    if "t" not in given and "hold_jid_ad" in given:
        raise Rejection(
            'Can only specify "-hold_jid_ad" option with an array job (using "-t" option)'
        )
    if "jsv" in given:
        raise Rejection(
            "rota runs no job submission verifiers", "A site can check jobs with jobs.submit_hook."
        )
