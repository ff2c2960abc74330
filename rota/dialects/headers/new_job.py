"""Collects a job's options, files, mail and variables, and turns them into `Headers`."""

import json
import os
import re

from rota.client.record import Fields
from rota.client.submit.inherited import inherited_environment
from rota.client.submit.other_headers import Headers
from rota.dialects.headers.layout import Layout
from rota.dialects.headers.script_options import Entry, ScriptOptions
from rota.dialects.headers.site_resources import ResourceRequests
from rota.model.errors import did_you_mean
from rota.model.files.output_names import fixed_start, has_task_placeholder
from rota.model.mail_addresses import is_mail_address
from rota.protocol.connection import GatewayClient
from rota.protocol.options.table import OPTIONS

# An Open MPI that was built for PBS or LSF would call their daemons when it sees their variables.
# By default it also binds every job from core 0.
_MPI_VARIABLES = {
    "OMPI_MCA_ras": "^slurm,tm,lsf,gridengine",
    "OMPI_MCA_plm": "^slurm,tm,lsf",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_ras": "^slurm,pbs,lsf,gridengine",
    "PRTE_MCA_plm": "^slurm,tm,lsf",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


class NewJob:
    def __init__(
        self, given: ScriptOptions, native: Fields, here: str, gateway: GatewayClient
    ) -> None:
        """`native` has the options from the command line and `#ROTA` lines, which win."""
        self.given, self.native, self.here = given, native, here
        self.site = gateway.query("site_info")
        self.user, self.is_remote = gateway.user, gateway.is_remote
        self.options: Fields = {}
        self.layout = Layout()
        self.resources = ResourceRequests(self.site)
        self.environment = inherited_environment(is_remote=self.is_remote)
        self.variables: dict[str, str] = {}  # those of the dialect that are known at submission
        self.stdin: str | None = None
        self.umask: int | None = None
        self.is_rerunnable = False
        self._mail_on = ""
        self._mail_to: list[str] = []
        self._emptied: list[str] = []

    @property
    def name(self) -> str:
        return str(self.native.get("name") or self.options["name"])

    @property
    def folder(self) -> str:
        """Returns the folder in which the job starts."""
        path: str = self.native.get("cwd") or self.options.get("cwd", ".")
        return os.path.normpath(os.path.join(self.here, os.path.expanduser(path)))

    @property
    def is_array(self) -> bool:
        array_options = {"array", "sweep", "each_line", "each_row"}
        return "array" in self.options or bool(self.native.keys() & array_options)

    def set(self, option: str, entry: Entry, value: object) -> None:
        """Checks the value here, so that an error names the line and not rota's own option."""
        self.options[option] = entry.read(lambda _: OPTIONS[option].read(value))

    def add_dependency(self, option: str, entry: Entry, job: str) -> None:
        self.set(option, entry, [*self.options.get(option, ()), job])

    def set_queues(self, entry: Entry, queues: list[str]) -> None:
        if "queue" in self.native or not queues:
            return
        for queue in queues:
            if queue not in (known := self.site["queues"]):
                problem = f'there is no queue "{queue:.200}"{did_you_mean(queue, known)}'
                raise entry.error(f"{problem}; change this line, or give --queue")
        self.set("queue", entry, ",".join(queues))

    def set_folder(self, entry: Entry, path: str) -> None:
        self.options["cwd"] = path
        if "cwd" not in self.native and not os.path.isdir(self.folder):
            raise entry.error(f"there is no folder {self.folder}")

    def set_log(self, stream: str, entry: Entry | None, path: str, *, is_emptied: bool) -> None:
        """`stream` is "stdout" or "stderr". `path` is absolute, and may have placeholders."""
        if stream in self.native or (stream == "stderr" and path == self.options.get("stdout")):
            return
        folder = os.path.dirname(fixed_start(path, ()))
        if entry is not None and not os.path.isdir(folder):
            raise entry.error(f"there is no folder {folder}; make it first")
        self.options[stream] = path
        # If an array's tasks share a file, a later one must not empty what an earlier one wrote.
        if is_emptied and (has_task_placeholder(path) or not self.is_array):
            self._emptied.append(stream)

    def inherit_all_variables(self) -> None:
        """Only a job on a remote cluster does not have them already."""
        self.environment = inherited_environment(is_remote=self.is_remote, is_asked=True)

    def set_variable(self, entry: Entry, name: str, value: str | None) -> None:
        """Without a value, the job gets the submitter's."""
        if value is not None:
            self.environment |= entry.read(lambda _: OPTIONS["env"].read({name: value}))
        elif name in os.environ:
            self.environment[name] = os.environ[name]
        else:
            self.given.note(entry, f"{name} is not set here, so the job does not get it")

    def set_mail(self, entry: Entry, letters: str, recipients: Entry | None) -> None:
        """`letters` are those of `RerunAndMail`, and `entry` is the option that asks for mail."""
        if not self.site["has_mailer"]:
            self.given.note(entry, "no mail will be sent, since rota.yaml has no jobs.mailer")
            return
        self._mail_on, self._mail_to = "".join(sorted(set(letters))), [self.user]
        if recipients is not None:
            self._mail_to = re.findall(r"[^,\s]+", recipients.value)
            for address in self._mail_to:
                if not is_mail_address(address):
                    raise recipients.error(f'"{address:.200}" is not a mail address')

    def headers(self, dialect: str) -> Headers:
        options = self.layout.options(self.native, self.site) | self.options
        if self.native.get("gpus") == 0 and not self.native.get("gpu_memory"):
            options.pop("gpu_type", None)
        if (options | self.native).get("gpus", 0) < 1:  # The script gave the size of whole GPUs.
            options.pop("gpu_memory", None)
        if self.resources.by_name:
            options["resource"] = list(self.resources.by_name.items())
        origin = {
            "emptied": self._emptied,
            "rank_processes": self.layout.processes_of_rank(self.native),
        }
        for_mpi = {
            key: _MPI_VARIABLES[key] for key in _MPI_VARIABLES.keys() - self.environment.keys()
        }
        variables = for_mpi | self.variables
        for name, _ in self.native.get("env", ()):
            variables.pop(name, None)
        fields = {
            "name": dialect,
            "origin": json.dumps(origin),
            "variables": dict(sorted(variables.items())),
            "stdin": self.stdin,
            "notify": False,
            "rerunnable": self.is_rerunnable,
            "mail_on": self._mail_on,
            "mail_to": self._mail_to,
            "has_error_state": False,
        }
        self.given.warn_of_ignored()
        return Headers(options, fields, self.environment, self.umask)
