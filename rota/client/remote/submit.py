"""Turns a job that was built with this machine's paths into one that takes its folder along."""

import os
import sys
import time

from rota.client.record import Fields
from rota.client.remote import staged_inputs
from rota.client.remote.folder_contents import FolderContents, is_home
from rota.client.remote.upload import upload
from rota.model.errors import Invalid, Refused
from rota.model.jobs.reserved_variables import SENT_FOLDER, SENT_FROM
from rota.protocol.connection import GatewayClient
from rota.protocol.remote_gateway import require_same_release


class RemoteSubmitter:
    """Jobs that go through one submitter share a snapshot, so the folder is read only once."""

    def __init__(self, gateway: GatewayClient, *, is_dry_run: bool = False) -> None:
        self._gateway, self._is_dry_run = gateway, is_dry_run
        self._snapshots: dict[object, tuple[FolderContents, str]] = {}

    def adapt(self, fields: Fields, notes: list[str]) -> Fields:
        """Uploads the job's folder, and returns the fields to send. It may add to `notes`."""
        fields = {**fields, "options": dict(fields["options"]), "remote": {}}
        folder, options = fields["cwd"], fields["options"]
        for key in ("command", "interpreter"):
            fields[key] = words = list(fields.get(key, ()))
            if words[:1] == [sys.executable] and self._gateway.is_remote:
                words[0] = _python_of_job(self._gateway, fields["environment"])
        if fields.get("terminal") and "TERM" in os.environ:
            fields["environment"] = {"TERM": os.environ["TERM"]} | fields["environment"]
        if (there := options.pop("remote_cwd", None)) is not None:
            fields["command"][0] = _relative_if_inside(fields["command"][0], folder)
            return fields | {"cwd": there}

        _move_streams_inside(fields)
        inputs = _named_files(fields) | staged_inputs.files_by_name(options, folder)
        contents, snapshot = self._snapshot(folder, inputs, notes)
        fields["command"] = [_in_snapshot(word, folder, contents) for word in fields["command"]]
        if fields["interpreter"] and os.path.isabs(script := fields["command"][0]):
            notes.append(f"{script} is outside {folder}, so the files beside it are not sent")
        if options.get("one_at_a_time"):
            notes.append("the job gets the files of earlier jobs only if it names them in --after")
        results = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
        fields["remote"] = {"snapshot": snapshot, "results": results}
        if not self._gateway.is_remote:  # This is a remote job, which submits another.
            below = folder.removeprefix(os.environ[SENT_FOLDER])
            fields["remote"]["origin"] = os.environ[SENT_FROM] + below
        return fields

    def _snapshot(
        self, folder: str, inputs: dict[str, str], notes: list[str]
    ) -> tuple[FolderContents, str]:
        key = folder, *inputs.items()
        if key not in self._snapshots:
            contents = FolderContents(folder, inputs)
            notes += contents.notes
            snapshot = "not-sent" if self._is_dry_run else upload(self._gateway, contents)
            self._snapshots[key] = contents, snapshot
        return self._snapshots[key]


def check_can_run_functions(gateway: GatewayClient, environment: dict[str, str]) -> None:
    """A pickled function has bytecode, which would crash another version of Python."""
    require_same_release(gateway.identity["version"], "running a function")
    theirs, ours = gateway.identity["python_version"], "{}.{}".format(*sys.version_info)
    if theirs != ours and "PATH" not in environment:
        raise Refused(
            f"the cluster has Python {theirs}, and this is {ours}, but running a function needs "
            f"the same; use Python {theirs} here, or give the job a PATH that has python{ours}"
        )


def import_path(gateway: GatewayClient, folder: str) -> list[str]:
    """Returns `sys.path` with the entries in the job's folder made relative to that."""
    entries = (_relative_if_inside(os.path.abspath(entry), folder) for entry in sys.path)
    return [".", *(each for each in entries if not (gateway.is_remote and os.path.isabs(each)))]


def _python_of_job(gateway: GatewayClient, environment: dict[str, str]) -> str:
    """A job that is given a PATH finds the version of Python that this is. Others use rota's."""
    if "PATH" in environment:
        return "python{}.{}".format(*sys.version_info)
    return str(gateway.identity["python"])


def _relative_if_inside(path: str, folder: str) -> str:
    if not os.path.isabs(path) or not os.path.join(path, "").startswith(os.path.join(folder, "")):
        return path
    return os.path.relpath(path, folder).replace(os.sep, "/")


def _in_snapshot(word: str, folder: str, contents: FolderContents) -> str:
    name = _relative_if_inside(word, folder)
    return f"./{name}" if name != word and contents.has(name) else word


def _output_name(stream: str, path: str, folder: str) -> str:
    if path == os.devnull:
        return "/dev/null"
    name = _relative_if_inside(os.path.normpath(os.path.join(folder, path)), folder)
    if os.path.isabs(name):
        raise Invalid(
            f"--{stream}: {path} is outside {folder}, so `rota fetch` could not bring it back; "
            "choose a file inside, or run the job in a folder of the cluster with --remote-cwd"
        )
    return name


def _move_streams_inside(fields: Fields) -> None:
    options = fields["options"]
    for stream in options.keys() & {"stdout", "stderr"}:
        options[stream] = _output_name(stream, options[stream], fields["cwd"])
    stdin = fields["dialect"]["stdin"] if fields.get("dialect") else None
    if stdin not in (None, os.devnull):
        raise Invalid(f"a remote job cannot take its input from {stdin}; use < in the script")


def _named_files(fields: Fields) -> dict[str, str]:
    """Returns the program even if git ignores it, and in a home folder the arguments too."""
    folder, words = fields["cwd"], fields["command"]
    paths = (
        os.path.abspath(os.path.join(folder, word))
        for word in words[: None if is_home(folder) else 1]
    )
    names = {_relative_if_inside(path, folder): path for path in paths if os.path.isfile(path)}
    return {name: path for name, path in names.items() if not os.path.isabs(name)}
