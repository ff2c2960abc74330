"""Translates the options of a new Slurm job into rota's options and the request's other fields."""

import json
import os
import re

from rota.dialects.slurm import Fields, environment, file_patterns, reservations
from rota.dialects.slurm.options import values
from rota.dialects.slurm.options.geometry import Geometry
from rota.dialects.slurm.options.given import GivenOptions
from rota.dialects.slurm.options.resources import resource_options
from rota.dialects.slurm.rejections import JobRejected
from rota.model.errors import Invalid
from rota.model.files.output_names import has_task_placeholder
from rota.model.jobs.ids import TaskIds
from rota.protocol.cluster_folder import this_host
from rota.protocol.connection import GatewayClient

_MAIL_LETTERS = {"NONE": "", "BEGIN": "b", "END": "ea", "FAIL": "f", "REQUEUE": "a", "ALL": "beaf"}
_UNSENT_MAIL = r"TIME_LIMIT(_[589]0)?|STAGE_OUT|INVALID_DEPEND"
_LOWEST_PRIORITY = -1023
# A job gets each of these variables only if it has the option.
_OPTION_VARIABLES = {
    "account": "SLURM_JOB_ACCOUNT", "cpus-per-gpu": "SLURM_CPUS_PER_GPU", "gpus": "SLURM_GPUS",
    "cpus-per-task": "SLURM_CPUS_PER_TASK", "dependency": "SLURM_JOB_DEPENDENCY",
    "gpus-per-node": "SLURM_GPUS_PER_NODE", "gpus-per-task": "SLURM_GPUS_PER_TASK",
    "ntasks-per-node": "SLURM_NTASKS_PER_NODE", "qos": "SLURM_JOB_QOS", "wckey": "SLURM_WCKEY",
    "reservation": "SLURM_JOB_RESERVATION",
}  # fmt: skip
_MEMORY_VARIABLES = {
    "mem": "SLURM_MEM_PER_NODE",
    "mem-per-cpu": "SLURM_MEM_PER_CPU",
    "mem-per-gpu": "SLURM_MEM_PER_GPU",
}


class Translation:
    def __init__(self, given: GivenOptions, name: str, here: str, gateway: GatewayClient) -> None:
        """`name` is the job's default name, and `here` is the submitter's folder."""
        self._given, self._here, self._gateway = given, here, gateway
        self.site = gateway.query("site_info")
        self.name = given.get("job-name") or name
        self.folder = os.path.normpath(os.path.join(here, given.get("chdir") or "."))
        geometry = Geometry(given, self.site)
        self.options = geometry.options() | resource_options(given, self.site)
        self.notes = geometry.notes
        self.options |= {"name": self.name} | self._scheduling() | self._array()
        self.options |= self._dependencies() | self._warning_signal()
        self._empties_output = False

    def _scheduling(self) -> Fields:
        given = self._given
        nice = given.read("nice", _niceness) or 0
        options = {
            "queue": given.get("partition") or None,
            "project": given.get("account") or None,
            "comment": given.get("comment") or None,
            "time": given.read("time", values.time_limit),
            "at": given.read("begin", values.moment),
            "hold": "hold" in given or None,
            "priority": min(max(-nice, _LOWEST_PRIORITY), 1024) or None,
            "reservation": given.read("reservation", self._reservation) or None,
        }
        if given.read("kill-on-invalid-dep", _yes_or_no) is False:
            self.notes.append("a job whose dependency can never be met is cancelled all the same")
        if given.read("exclusive", _is_partly_exclusive):
            self.notes.append(
                f"--exclusive={given['exclusive']} keeps all other jobs off the nodes"
            )
        return {name: value for name, value in options.items() if value is not None}

    def _reservation(self, text: str) -> int:
        if not text:
            return 0
        if found := reservations.fetch(self._gateway, [text]):
            return int(found[0]["id"])
        raise JobRejected("Requested reservation is invalid", f'there is no reservation "{text}"')

    def _array(self) -> Fields:
        if not self._given.get("array"):
            return {}
        try:
            tasks, most = values.array(self._given["array"])
        except Invalid as error:
            cause = f"{self._given.at('array')}--array: {error}"
            raise JobRejected("Invalid job array specification", cause) from None
        return {"array": str(tasks)} | ({"max_running": most} if most else {})

    def _dependencies(self) -> Fields:
        if "dependency" not in self._given:
            return {}
        from rota.dialects.slurm.options.dependencies import dependency_options

        try:
            return dependency_options(self._given["dependency"], self._gateway)
        except Invalid as error:
            cause = f"{self._given.at('dependency')}--dependency: {error}"
            raise JobRejected("Job dependency problem", cause) from None

    def _warning_signal(self) -> Fields:
        if (warning := self._given.read("signal", values.warning_signal)) is None:
            return {}
        number, before, is_for_script = warning
        if before >= (limit := self.options.get("time", before + 1)):
            before = limit / 2  # At the very start, the job would have no handler for it yet.
            self.notes.append(
                f"--signal is due before the job starts; it is sent after {before:g}s"
            )
        return {"signal": (number, before), "signal_to": "command" if is_for_script else "steps"}

    def output_options(self, *, is_array: bool) -> Fields:
        """Returns the options for the log of a batch job."""
        given = self._given
        default = "slurm-%A_%a.out" if is_array else "slurm-%j.out"
        names = {"stdout": given.get("output") or default, "stderr": given.get("error")}
        options = {key: self._file(name, is_array) for key, name in names.items() if name}
        # If an array's tasks share a file, a later one must not empty what an earlier one wrote.
        is_shared = is_array and not all(map(has_task_placeholder, options.values()))
        self._empties_output = given.read("open-mode", open_mode) != "append" and not is_shared
        return options

    def _file(self, pattern: str, is_array: bool) -> str:
        if pattern.lower() == "none":
            return os.devnull
        return file_patterns.for_batch_job(
            pattern, self.name, self._gateway.user, is_array=is_array
        )

    def environment(self) -> dict[str, str]:
        def exported(export: str) -> dict[str, str]:
            return environment.for_new_job(export, is_remote=self._gateway.is_remote)

        return self._given.read("export", exported) or exported("")

    def dialect_fields(self, *, array: str | None = None) -> Fields:
        """Returns the request's `dialect` field. `array` has the job's tasks, if it is an array."""
        given = self._given
        origin = {
            "command": given.command,
            "options": {name: value for name, value in given.items() if name != "wrap"},
            "submit_folder": self._here,
            "submit_host": this_host(),
            "empties_output": self._empties_output,
        }
        is_batch_input = given.command == "sbatch" and given.get("input")
        mail_to = [each.strip() for each in given.get("mail-user", "").split(",") if each.strip()]
        mail_on = given.read("mail-type", self._mail_letters) or ""
        return {
            "name": "slurm",
            "origin": json.dumps(origin),
            "variables": self.variables() | _array_variables(array),
            "stdin": self._file(given["input"], array is not None) if is_batch_input else None,
            "notify": False,
            "rerunnable": "requeue" in given,
            "mail_on": mail_on,
            "mail_to": mail_to or [self._gateway.user] if mail_on else [],
            "has_error_state": False,
            "reserves_task_numbers": True,
        }

    def _mail_letters(self, text: str) -> str:
        words = {word.strip() for word in text.upper().split(",")} - {""}
        unsent = {word for word in words if re.fullmatch(_UNSENT_MAIL, word)}
        if unknown := words - unsent - {*_MAIL_LETTERS, "ARRAY_TASKS"}:
            raise Invalid(f"{min(unknown)} is not one of {', '.join(_MAIL_LETTERS)}")
        letters = "".join(sorted({each for word in words for each in _MAIL_LETTERS.get(word, "")}))
        if (letters or unsent) and not self.site["has_mailer"]:
            self.notes.append("no mail will be sent, since rota.yaml has no jobs.mailer")
            return ""
        if unsent:
            self.notes.append(f"rota sends no mail for {', '.join(sorted(unsent))}")
        return letters + ("o" if letters and "ARRAY_TASKS" not in words else "")

    def variables(self) -> dict[str, str]:
        """Returns the variables that are known at submission."""
        given = self._given
        variables = {
            "SLURM_JOB_NAME": self.name,
            "SLURM_JOB_QOS": "normal",
            "SLURM_JOB_USER": self._gateway.user,
            "SLURM_SUBMIT_DIR": self._here,
            "SLURM_SUBMIT_HOST": this_host(),
        }
        uid, gid = self._gateway.ids
        variables |= {"SLURM_JOB_UID": str(uid), "SLURM_JOB_GID": str(gid)}
        variables |= {name: given[key] for key, name in _OPTION_VARIABLES.items() if given.get(key)}
        for key in _MEMORY_VARIABLES.keys() & given.keys():
            variables[_MEMORY_VARIABLES[key]] = str(values.megabytes(given[key]))
        if given.keys() & {"ntasks", "ntasks-per-node", "ntasks-per-gpu"}:
            variables |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), str(self.options["ranks"]))
        if folder := environment.chosen_temporary_folder(self.environment()):
            variables["TMPDIR"] = folder
        if mode := given.read("open-mode", open_mode):
            variables["SLURM_OPEN_MODE"] = mode[0]
        return variables


def open_mode(text: str) -> str:
    for mode in ("append", "truncate"):
        if text and mode.startswith(text.lower()):
            return mode
    raise Invalid("write append or truncate")


def _is_partly_exclusive(text: str) -> bool:
    if text.lower() not in ("", "exclusive", "user", "mcs", "topo"):
        raise Invalid("give it no value")
    return text.lower() not in ("", "exclusive")


def _niceness(text: str) -> int:
    if not re.fullmatch(r"([+-]?[0-9]{1,10})?", text):
        raise Invalid("write a whole number")
    return int(text or 100)


def _yes_or_no(text: str) -> bool:
    if text.lower() not in ("yes", "no"):
        raise Invalid("write yes or no")
    return text.lower() == "yes"


def _array_variables(array: str | None) -> dict[str, str]:
    if array is None:
        return {}
    tasks = TaskIds.parse(array)
    step = tasks.ranges[0].step if len(tasks.ranges) == 1 and len(tasks) > 1 else 1
    numbers = {"COUNT": len(tasks), "MIN": tasks[0], "MAX": tasks[len(tasks) - 1], "STEP": step}
    return {f"SLURM_ARRAY_TASK_{name}": str(number) for name, number in numbers.items()}
