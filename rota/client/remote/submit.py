"""Turns a job that was built with this machine's paths into one for a remote cluster."""

import glob
import os
import re
import sys
import time

from rota.client.record import Fields
from rota.client.remote.snapshot import FolderSnapshot
from rota.model.errors import Invalid, Refused
from rota.model.files import staged_paths
from rota.protocol.connection import GatewayClient
from rota.protocol.remote_gateway import require_same_release


class RemoteSubmitter:
    """Jobs that go through one submitter share a snapshot, so the folder is read only once."""

    def __init__(self, gateway: GatewayClient, *, is_dry_run: bool = False) -> None:
        self._gateway, self._is_dry_run = gateway, is_dry_run
        self._snapshots: dict[object, tuple[FolderSnapshot, str | None]] = {}

    def adapt(self, fields: Fields, notes: list[str]) -> Fields:
        """Uploads the job's folder, and returns the fields to send. It may add to `notes`."""
        fields = {**fields, "options": dict(fields["options"]), "remote": {}}
        folder, options = fields["cwd"], fields["options"]
        for key in ("command", "interpreter"):
            fields[key] = words = list(fields.get(key, ()))
            if words[:1] == [sys.executable]:
                words[0] = _python_of_job(self._gateway, fields["environment"])
        if fields.get("terminal") and "TERM" in os.environ:
            fields["environment"] = {"TERM": os.environ["TERM"]} | fields["environment"]
        if (there := options.pop("remote_cwd", None)) is not None:
            fields["command"][0] = _relative_if_inside(fields["command"][0], folder)
            return fields | {"cwd": there}

        for stream in options.keys() & {"stdout", "stderr"}:
            options[stream] = _output_name(stream, options[stream], folder)
        if fields.get("dialect") and (stdin := fields["dialect"]["stdin"]) not in (
            None,
            os.devnull,
        ):
            raise Invalid(f"a remote job cannot take its input from {stdin}; use < in the script")
        inputs = _take_inputs(options, folder)
        snapshot, snapshot_id = self._snapshot(folder, fields["command"], inputs, notes)
        fields["command"] = [_in_snapshot(word, folder, snapshot) for word in fields["command"]]
        if fields["interpreter"]:  # The job has its own copy of the script.
            fields["command"][0] = _relative_if_inside(fields["command"][0], folder)
            if os.path.isabs(script := fields["command"][0]):
                notes.append(f"{script} is outside {folder}, so the files beside it are not sent")
        if snapshot_id is not None:
            results = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
            fields["remote"] = {"snapshot": snapshot_id, "results": results}
        return fields

    def _snapshot(
        self, folder: str, command: list[str], inputs: dict[str, str], notes: list[str]
    ) -> tuple[FolderSnapshot, str | None]:
        named = [word for word in command if os.path.isfile(os.path.join(folder, word))]
        key = folder, *inputs.items(), *(named if FolderSnapshot.is_home(folder) else ())
        if key not in self._snapshots:
            snapshot = FolderSnapshot(folder, named, inputs)
            notes += snapshot.notes
            snapshot_id = None if self._is_dry_run else snapshot.upload(self._gateway)
            self._snapshots[key] = snapshot, snapshot_id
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


def import_path(folder: str) -> list[str]:
    """Returns the entries of `sys.path` that are in the job's folder, relative to that."""
    entries = (_relative_if_inside(os.path.abspath(entry), folder) for entry in sys.path)
    return [".", *(entry for entry in entries if not os.path.isabs(entry))]


def _python_of_job(gateway: GatewayClient, environment: dict[str, str]) -> str:
    """A job that is given a PATH finds the version of Python that this is. Others use rota's."""
    if "PATH" in environment:
        return "python{}.{}".format(*sys.version_info)
    return str(gateway.identity["python"])


def _relative_if_inside(path: str, folder: str) -> str:
    if not os.path.isabs(path) or not os.path.join(path, "").startswith(os.path.join(folder, "")):
        return path
    return os.path.relpath(path, folder).replace(os.sep, "/")


def _in_snapshot(word: str, folder: str, snapshot: FolderSnapshot) -> str:
    name = _relative_if_inside(word, folder)
    return f"./{name}" if name != word and snapshot.has(name) else word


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


def _take_inputs(options: Fields, folder: str) -> dict[str, str]:
    """Returns the files of `--stage-in` by name, and makes the option name their copies."""
    inputs, entries = {}, []
    for entry in options.get("stage_in", ()):
        source, name = map(os.fsdecode, staged_paths.parse_input(os.fsencode(entry)))
        if staged_paths.scheme_of(os.fsencode(source)):
            entries.append(entry)
            continue
        entries.append(name)
        is_inside = staged_paths.stays_inside(os.fsencode(os.path.normpath(source)))
        pattern = re.sub(r"\{[\w:]+\}", "*", glob.escape(source))  # Any task may need these.
        if pattern == "*":
            continue  # A value of the sweep is the whole path, or a URL.
        for found in glob.glob(pattern, root_dir=folder):
            own_name = os.path.normpath(found)
            inputs[own_name if is_inside else os.path.basename(own_name)] = os.path.join(
                folder, found
            )
    if entries:
        options["stage_in"] = entries
    return inputs
