"""A task that runs in a scratch folder, with its files brought there and back."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec import msgpack

from rota.model.errors import RotaError, Unreachable
from rota.model.files.output_names import placeholders
from rota.model.files.staged_paths import (
    WORK_FOLDER,
    checkpoint_name,
    fill,
    inputs_of_task,
    scheme_of,
)
from rota.model.jobs import kinds
from rota.model.jobs.job import Cause
from rota.model.messages.host_reports import LEASE_EXPIRED, MIGRATED, TRANSFER_FAILED, UNDELIVERED
from rota.node.kinds.base import Brief, Kind, Setup, Verdict, plain_output, tell
from rota.node.kinds.command_process import Running
from rota.node.staging import protocol, undelivered_outputs
from rota.node.staging.job_side import Courier
from rota.node.staging.log_shipping import Log
from rota.node.staging.outgoing_files import Source
from rota.node.staging.output_files import Outputs, restore
from rota.node.staging.protocol import Entry, Request, described
from rota.node.staging.urls import Urls
from rota.protocol.cluster_folder import Home
from rota.protocol.connection import Gateway

_LOG_EVERY = 0.5, 30.0  # at first, and at most; between them, a twentieth of the run so far


class Staging(Kind):
    on_every_host = True

    def __init__(self, brief: Brief, terms: kinds.Staging) -> None:
        super().__init__(brief)
        self._terms = terms
        self._inputs = Path(brief.scratch, ".rota-inputs")
        self._values = placeholders(self.order.job, self.order.task, sweep=brief.values)
        self._is_over = threading.Event()
        self._log_sender: threading.Thread

    def arrange(self, setup: Setup) -> None:
        brief, run = self.brief, setup.run
        work, temporary = f"{brief.scratch}/{WORK_FOLDER}", f"{brief.scratch}/tmp"
        setup.starter["folders"] += [work, temporary]
        brief.folder = setup.starter["cwd"] = run["variables"][b"PWD"] = os.fsencode(work)
        run["variables"][b"TMPDIR"] = os.fsencode(temporary)
        brief.kept = f"{setup.spool.kept_of(run['identity'])}/{brief.id}"
        for stream, output in (("stdout", run["stdout"]), ("stderr", run["stderr"])):
            if output is not None and output["path"] != os.devnull:
                name = os.fsencode(os.path.basename(output["path"]))
                brief.logs[stream] = name, output["is_named_by_rota"]
                output.update(plain_output(f"{brief.scratch}/{stream}"))

    def before(self) -> None:
        folder = self.brief.folder
        with_checkpoint = self._carries_checkpoint and self.order.rerun
        try:
            is_first_run = not self.order.rerun and not self.order.rank
            self._courier.fetch(folder, with_checkpoint=with_checkpoint, is_first_run=is_first_run)
            for source, name in inputs_of_task(self._terms.inputs, self._values):
                if scheme_of(source):
                    target = Path(os.fsdecode(os.path.join(folder, name)))
                    Urls(self.brief.path).get(os.fsdecode(source), target)
            self._inputs.write_bytes(msgpack.encode(Source({b".": folder}).entries()))
            restore(folder, checkpoint_name(self.brief.id))
        except (RotaError, OSError) as error:
            why = f"its inputs did not reach {self.brief.host}: {_why(error)}"
            raise Verdict(TRANSFER_FAILED, why) from None

    def started(self, running: Running) -> None:
        self._log_sender = running.beside(self._send_logs_meanwhile)

    def _send_logs_meanwhile(self) -> None:
        began, (least, most) = time.monotonic(), _LOG_EVERY
        while not self._is_over.wait(min(max(least, (time.monotonic() - began) / 20), most)):
            self._try(self._send_logs)  # the last try, after the command, tells why not

    def ended(self, status: int) -> None:
        self._is_over.set()
        self._log_sender.join(5.0)

    def after(self, status: int, cause: Cause | None) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self._give_up())
        code, has_succeeded = cause and cause.code, not status and not cause
        is_final = code not in (MIGRATED, LEASE_EXPIRED)
        failure = self._try(self._send_logs)
        outputs = Outputs(self.brief.folder, self._staged_in(), self._courier)
        for pattern, url in self._terms.outputs:
            own_url = os.fsdecode(fill(url, self._values)) if url else None
            outputs.add(fill(pattern, self._values), own_url)
        if not self._terms.outputs:
            outputs.add_all_that_is_new()
        if is_final:
            outputs.put(Urls(self.brief.path))

        def files() -> Iterator[Request]:
            if is_final:
                yield from outputs.consignment()
            if self._carries_checkpoint:
                yield from outputs.with_checkpoint(checkpoint_name(self.brief.id))

        if not isinstance(failure, Unreachable):
            failure = self._try(lambda: outputs.despite_bad_files(lambda: self._send(files())))
            if failure is not None:
                tell(
                    f"cannot deliver the {'outputs' if is_final else 'checkpoint'}: {_why(failure)}"
                )
        has_arrived = failure is None
        shortfalls = [each for each in outputs.shortfalls if has_succeeded or not each.is_absence]
        for each in shortfalls:
            tell(each.message)
        if not isinstance(failure, Unreachable):
            failure = self._try(self._send_logs) or failure
            if not has_arrived:
                self._try(lambda: self._courier.ask(protocol.Discard()))

        if shortfalls and has_succeeded:
            cause = Cause(shortfalls[0].code, shortfalls[0].message)
        if failure is not None and is_final:

            def rest() -> Iterator[Request | protocol.Outcome]:
                yield from () if has_arrived else files()
                for log in self._logs:
                    yield from log.rest(self._courier)
                yield protocol.Outcome(status, cause)

            self._keep(
                lambda: outputs.despite_bad_files(
                    lambda: undelivered_outputs.keep(self.brief.kept, map(protocol.wrap, rest()))
                ),
                failure,
            )
        if cause is not None and has_succeeded:
            raise Verdict(cause.code, cause.message)

    def last(self, status: int, cause: Cause | None) -> None:
        """Send what the epilog and rota have added to the log, or keep it with the outputs."""
        rest = (protocol.wrap(each) for log in self._logs for each in log.rest(self._courier))
        code = None if cause is None else cause.code
        if code == UNDELIVERED:
            self._try(lambda: undelivered_outputs.keep_more(self.brief.kept, rest))
        elif (failure := self._try(self._send_logs)) and code not in (MIGRATED, LEASE_EXPIRED):
            outcome = protocol.wrap(protocol.Outcome(status, cause))
            self._keep(lambda: undelivered_outputs.keep(self.brief.kept, [*rest, outcome]), failure)

    def _send(self, requests: Iterator[Request]) -> None:
        for request in requests:
            self._courier.ask(request)

    def _send_logs(self) -> None:
        for log in self._logs:
            log.send(self._courier)

    @staticmethod
    def _try(work: Callable[[], object]) -> Exception | None:
        try:
            work()
        except (RotaError, OSError) as error:
            return error
        return None

    def _give_up(self) -> None:
        """The task was cancelled for a second time while its outputs were on their way."""
        for pause in (0.0, 0.2):  # the last parcel may arrive after the first try
            time.sleep(pause)
            self._try(lambda: self._courier.ask(protocol.Discard()))
        os._exit(1)

    def _staged_in(self) -> list[Entry]:
        with suppress(OSError):
            return msgpack.decode(self._inputs.read_bytes(), type=list[Entry])
        return []

    def _keep(self, write: Callable[[], None], failure: Exception) -> None:
        brief = self.brief
        failed = f"its outputs did not reach {self._terms.host}: {_why(failure)}"
        if error := self._try(write):
            lost = f"{failed}. Nor could {brief.host} keep them: {_why(error)}"
            raise Verdict("missing_output", lost)
        how = f"{brief.host} keeps them; `rota deliver {brief.id}` tries again"
        raise Verdict(UNDELIVERED, f"{failed}. {how}")

    @cached_property
    def _courier(self) -> Courier:
        request = {"op": "carry", "id": self.brief.id, "attempt": self.order.attempt}
        gateway, terms = Gateway(Home.find()), self._terms
        return Courier(lambda parcel: gateway.exchange(request, parcel)[1], terms.secret, terms.key)

    @property
    def _logs(self) -> list[Log]:
        return [
            Log(f"{self.brief.scratch}/{stream}", stream, name, self.order.attempt)
            for stream, (name, _) in self.brief.logs.items()
        ]

    @property
    def _carries_checkpoint(self) -> bool:
        checkpoint = self.order.kinds.checkpoint if self.order.kinds else None
        return checkpoint is not None and checkpoint.environment.folder is None


def _why(error: Exception) -> str:
    return described(error) if isinstance(error, OSError) else str(error)
