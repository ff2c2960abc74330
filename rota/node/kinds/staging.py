"""Runs a task in its scratch folder, with its inputs staged in and its outputs staged out."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

from msgspec import msgpack

from rota.model.errors import RotaError, Unreachable
from rota.model.files import staged_paths
from rota.model.files.output_names import placeholders
from rota.model.files.staged_paths import WORK_FOLDER, checkpoint_name, fill
from rota.model.jobs import kinds
from rota.model.jobs.job import Cause
from rota.model.jobs.reserved_variables import SENT_FOLDER, SENT_FROM
from rota.model.messages.host_reports import LEASE_EXPIRED, MIGRATED, TRANSFER_FAILED, UNDELIVERED
from rota.node.kinds.base import Kind, LogName, RunSetup, StarterInput, plain_output, write_to_log
from rota.node.kinds.command_process import Command, RunningCommand, StepFailure
from rota.node.sent_folder import FolderLink
from rota.node.staging import protocol, undelivered_outputs
from rota.node.staging.client import StagingClient
from rota.node.staging.log_shipping import LogSender
from rota.node.staging.outgoing_files import FileSource
from rota.node.staging.output_files import Outputs, restore_outputs
from rota.node.staging.protocol import Entry, Request, StreamAccess, describe_error
from rota.node.staging.urls import Urls
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.connection import GatewayClient

_LOG_EVERY = 0.5, 30.0  # The interval is a twentieth of the run so far, within these bounds.
_REMOTE_LOG_EVERY = 0.5, 1.0  # A remote job's user did not ask for staging, and may be watching.


class Staging(Kind[kinds.Staging]):
    on_every_host = ends_on_every_host = True

    def __init__(self, starter_input: StarterInput, options: kinds.Staging) -> None:
        super().__init__(starter_input, options)
        self._inputs = Path(self.input.scratch, ".rota-inputs")
        self._values = placeholders(self.order.job, self.order.task, sweep=self.input.values)
        self._is_over = threading.Event()
        has_container = self.order.kinds is not None and self.order.kinds.container is not None
        needs_link = len(self.order.grants) > 1 and not has_container
        self._link = FolderLink(self.order.launch, self.order.attempt) if needs_link else None

    def configure(self, setup: RunSetup) -> None:
        scratch, run = self.input.scratch, setup.run
        work, temporary = f"{scratch}/{WORK_FOLDER}", f"{scratch}/tmp"
        setup.starter["folders"] += [work, temporary]
        self.input.folder = setup.starter["cwd"] = run["variables"][b"PWD"] = os.fsencode(work)
        run["variables"][b"TMPDIR"] = os.fsencode(temporary)
        if self._link is not None:
            run["variables"][b"PWD"] = self._link.path.encode()
        run["variables"][SENT_FOLDER.encode()] = os.fsencode(os.path.realpath(work))
        if self.options.remote is not None:
            run["variables"][SENT_FROM.encode()] = self.options.remote.origin
        self.input.kept = f"{setup.spool.undelivered_folder(run['identity'])}/{self.input.id}"
        for stream, output in (("stdout", run["stdout"]), ("stderr", run["stderr"])):
            if output is not None and output["path"] != os.devnull:
                self.input.logs[stream] = LogName(os.fsencode(os.path.basename(output["path"])))
                output.update(plain_output(f"{scratch}/{stream}"))

    def before(self) -> None:
        folder = self.input.folder
        with_checkpoint = self._carries_checkpoint and self.order.rerun
        try:
            is_first_run = not self.order.rerun and not self.order.rank
            self._client.fetch(
                folder, protocol.List(with_checkpoint, is_first_run, self.order.rerun)
            )
            for source, name in staged_paths.inputs_of_task(self.options.inputs, self._values):
                if staged_paths.scheme_of(source):
                    target = Path(os.fsdecode(os.path.join(folder, name)))
                    Urls(self.input.path).get(os.fsdecode(source), target)
            self._inputs.write_bytes(msgpack.encode(FileSource({b".": folder}).entries()))
            restore_outputs(folder, checkpoint_name(self.input.id))
            if self._link is not None:
                self._link.make(folder)
        except (RotaError, OSError) as error:
            why = f"its inputs did not reach {self.input.host}: {describe_error(error)}"
            raise StepFailure(TRANSFER_FAILED, why) from None

    def prepare(self, command: Command) -> None:
        """Makes the variables that name a remote client's files, such as PYTHONPATH, lead here."""
        if (remote := self.options.remote) is None:
            return

        def in_copy(path: bytes) -> bytes:
            if not (path + b"/").startswith(remote.client_path + b"/"):
                return path
            copy = self.input.folder + path.removeprefix(remote.client_path)
            return copy if os.path.exists(copy) else path

        for name in command.variables.keys() - {b"HOME", SENT_FROM.encode()}:
            command.variables[name] = b":".join(map(in_copy, command.variables[name].split(b":")))
        if self.order.kinds and self.order.kinds.ray:  # Ray looks for modules at the driver's path.
            paths = filter(None, [command.variables.get(b"PYTHONPATH"), self.input.folder])
            command.variables[b"PYTHONPATH"] = b":".join(paths)

    def started(self, running: RunningCommand) -> None:
        self._log_sender = running.in_thread(self._send_logs_periodically)

    def _send_logs_periodically(self) -> None:
        is_watched = self.options.remote is not None and self.order.task is None
        began, (least, most) = time.monotonic(), _REMOTE_LOG_EVERY if is_watched else _LOG_EVERY
        while not self._is_over.wait(min(max(least, (time.monotonic() - began) / 20), most)):
            _error_from(self._send_logs)  # Only the last try, after the command, reports errors.

    def ended(self, status: int) -> None:
        self._is_over.set()
        self._log_sender.join(5.0)

    def after(self, status: int, cause: Cause | None) -> None:
        if self._link is not None:
            self._link.remove()
        if self.order.rank:
            self._send_outputs_of_other_host(cause)
            return
        signal.signal(signal.SIGTERM, lambda *_: self._abort())
        has_succeeded, is_final = not status and not cause, not _will_rerun(cause)
        failure = _error_from(self._send_logs)
        outputs = self._find_outputs()
        if is_final:
            outputs.upload_to_urls(Urls(self.input.path))

        def send_files() -> None:
            self._client.deliver(self._file_requests(outputs, is_final))

        if not isinstance(failure, Unreachable):
            failure = _error_from(lambda: outputs.skipping_unreadable(send_files))
            if failure is not None:
                what = "outputs" if is_final else "checkpoint"
                write_to_log(f"cannot deliver the {what}: {describe_error(failure)}")
        has_arrived = failure is None
        problems = [each for each in outputs.problems if has_succeeded or not each.is_absence]
        for problem in problems:
            write_to_log(problem.message)
        if not isinstance(failure, Unreachable):
            failure = _error_from(self._send_logs) or failure
            if not has_arrived:
                self._discard_partial_transfer()
        if problems and has_succeeded:
            cause = Cause(problems[0].code, problems[0].message)

        def save_the_rest() -> None:
            files = () if has_arrived else self._file_requests(outputs, is_final)
            messages = chain(files, self._unsent_logs(), [protocol.Outcome(status, cause)])
            undelivered_outputs.save(self.input.kept, messages)

        if failure is not None and is_final:
            self._fail_undelivered(lambda: outputs.skipping_unreadable(save_the_rest), failure)
        if cause is not None and has_succeeded:
            raise StepFailure(cause.code, cause.message)

    def last(self, status: int, cause: Cause | None) -> None:
        """Sends what the epilog and rota have added to the log, or saves it with the outputs."""
        path = self.input.kept
        if cause is not None and cause.code == UNDELIVERED:
            _error_from(lambda: undelivered_outputs.extend(path, self._unsent_logs()))
        elif (failure := _error_from(self._send_logs)) and not _will_rerun(cause):
            messages = chain(self._unsent_logs(), [protocol.Outcome(status, cause)])
            self._fail_undelivered(lambda: undelivered_outputs.save(path, messages), failure)

    def _send_outputs_of_other_host(self, cause: Cause | None) -> None:
        """A remote job's user expects one folder, as on a file server, so each host adds to it."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The first host's end must not stop this.
        if self.options.remote is None or _will_rerun(cause):
            return
        outputs = self._find_outputs()
        outputs.upload_to_urls(Urls(self.input.path))

        def send_files() -> None:
            self._client.deliver(outputs.output_requests())

        failure = _error_from(lambda: outputs.skipping_unreadable(send_files))
        problems = [describe_error(failure)] if failure is not None else []
        problems += [each.message for each in outputs.problems if not each.is_absence]
        if problems:
            self._discard_partial_transfer()
            # This part has been stopped on purpose, and no other cause would replace that one.
            raise StepFailure(UNDELIVERED, f"some outputs were lost: {problems[0]}")

    def _find_outputs(self) -> Outputs:
        inputs: list[Entry] = []
        with suppress(OSError):
            inputs = msgpack.decode(self._inputs.read_bytes(), type=list[Entry])
        outputs = Outputs(self.input.folder, inputs, self._client)
        for pattern, url in self.options.outputs:
            own_url = os.fsdecode(fill(url, self._values)) if url else None
            outputs.add(fill(pattern, self._values), own_url)
        if not self.options.outputs:
            outputs.add_all_new_files(skips_tool_folders=self.options.remote is not None)
        return outputs

    def _file_requests(self, outputs: Outputs, is_final: bool) -> Iterator[Request]:
        if is_final:
            yield from outputs.output_requests()
        if self._carries_checkpoint:
            yield from outputs.checkpoint_requests(checkpoint_name(self.input.id))

    def _unsent_logs(self) -> Iterator[Request]:
        return (request for log in self._logs for request in log.unsent(self._client))

    def _send_logs(self) -> None:
        for log in self._logs:
            log.send(self._client)

    def _discard_partial_transfer(self) -> None:
        _error_from(lambda: self._client.ask(protocol.Discard()))

    def _abort(self) -> None:
        """Handles a second cancellation, which arrives while the outputs are being sent."""
        for pause in (0.0, 0.2):  # The last staging message may arrive after the first try.
            time.sleep(pause)
            self._discard_partial_transfer()
        os._exit(1)

    def _fail_undelivered(self, save: Callable[[], None], failure: Exception) -> None:
        failed = f"its outputs did not reach {self.options.host}: {describe_error(failure)}"
        if error := _error_from(save):
            lost = f"{failed}. Nor could {self.input.host} keep them: {describe_error(error)}"
            raise StepFailure("missing_output", lost)
        how = f"{self.input.host} keeps them; `rota deliver {self.input.id}` tries again"
        raise StepFailure(UNDELIVERED, f"{failed}. {how}")

    @cached_property
    def _client(self) -> StagingClient:
        task = {"id": self.input.id, "attempt": self.order.attempt}
        gateway = GatewayClient(ClusterFolder.find())

        def exchange(message: bytes) -> bytes:
            return gateway.exchange({"op": "carry", **task}, message)[1]

        def open_stream(is_for_outputs: bool) -> StreamAccess | None:
            request = {"op": "open_stream", "is_for_outputs": is_for_outputs, **task}
            _, access = gateway.exchange(request)
            return msgpack.decode(access, type=StreamAccess) if access else None

        return StagingClient(exchange, open_stream, self.options.encrypt_patterns, self.options.key)

    @property
    def _logs(self) -> list[LogSender]:
        return [
            LogSender(f"{self.input.scratch}/{stream}", stream, log.name, self.order.attempt)
            for stream, log in self.input.logs.items()
        ]

    @property
    def _carries_checkpoint(self) -> bool:
        checkpoint = self.order.kinds.checkpoint if self.order.kinds else None
        return checkpoint is not None and checkpoint.environment.folder is None


def _will_rerun(cause: Cause | None) -> bool:
    return cause is not None and cause.code in (MIGRATED, LEASE_EXPIRED)


def _error_from(work: Callable[[], object]) -> Exception | None:
    try:
        work()
    except (RotaError, OSError) as error:
        return error
    return None
