"""A task that runs in a scratch folder, with its files brought there and back."""

import glob
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

from msgspec import msgpack

from rota.model import kinds
from rota.model.errors import RotaError, Unreachable
from rota.model.jobs import Cause
from rota.model.outputs import filled
from rota.model.reports import MIGRATED, STOPPED, TRANSFER_FAILED, UNDELIVERED
from rota.model.staging import checkpoint_name, scheme_of, shown
from rota.node.kinds.kind import Brief, Kind, Setup, Verdict, tell
from rota.node.kinds.running import Running
from rota.node.transfer import kept, parcels
from rota.node.transfer.courier import Courier
from rota.node.transfer.log import Log
from rota.node.transfer.parcels import Entry, Request, described
from rota.node.transfer.source import Source
from rota.node.transfer.urls import Urls
from rota.protocol.connection import Gateway
from rota.protocol.home import Home

_LOG_EVERY = 0.5, 30.0  # at first, and at most; between them, a twentieth of the run so far


class Staging(Kind):
    on_every_host = True

    def __init__(self, brief: Brief, terms: kinds.Staging) -> None:
        super().__init__(brief)
        self._terms = terms
        self._inputs = Path(brief.scratch, ".rota-inputs")
        self._is_over = threading.Event()
        self._log_sender: threading.Thread
        self._shortfall: Verdict | None = None

    def arrange(self, setup: Setup) -> None:
        brief, run = self.brief, setup.run
        work, temporary = f"{brief.scratch}/work", f"{brief.scratch}/tmp"
        setup.starter["folders"] += [work, temporary]
        brief.folder = setup.starter["cwd"] = run["variables"][b"PWD"] = os.fsencode(work)
        run["variables"][b"TMPDIR"] = os.fsencode(temporary)
        brief.kept = f"{setup.spool.kept_of(run['identity'])}/{brief.id}"
        for stream, output in (("stdout", run["stdout"]), ("stderr", run["stderr"])):
            if output is not None and output["path"] != os.devnull:
                name = os.fsencode(os.path.basename(output["path"]))
                brief.logs[stream] = name, output["truncate"]
                output["path"] = f"{brief.scratch}/{stream}"

    def before(self) -> None:
        with_checkpoint = self._carries_checkpoint and self.order.rerun
        try:
            entries = self._courier.fetch(self.brief.folder, with_checkpoint=with_checkpoint)
            self._inputs.write_bytes(msgpack.encode(entries))
            for source, name in self._terms.inputs:
                if scheme_of(source):
                    target = Path(os.fsdecode(self.brief.folder), self._filled(name))
                    Urls(self.brief.path).get(self._filled(source), target)
        except (RotaError, OSError) as error:
            why = f"its inputs did not reach {self.brief.host}: {_why(error)}"
            raise Verdict(TRANSFER_FAILED, why) from None

    def started(self, running: Running) -> None:
        self._log_sender = running.beside(self._send_logs_meanwhile)

    def _send_logs_meanwhile(self) -> None:
        began, (least, most) = time.monotonic(), _LOG_EVERY
        while not self._is_over.wait(min(max(least, (time.monotonic() - began) / 20), most)):
            with suppress(RotaError, OSError):  # the last try, after the command, tells why
                for log in self._logs:
                    log.send(self._courier)

    def ended(self, status: int) -> None:
        self._is_over.set()
        self._log_sender.join(5.0)

    def after(self, status: int, cause: Cause | None) -> None:
        code, has_succeeded = cause and cause.code, not status and not cause
        outputs = {} if code in (STOPPED, MIGRATED) else self._gather(insist=has_succeeded)

        def files() -> Iterator[Request]:
            if outputs:
                yield from self._consignment(outputs, set(self._staged_in()))
            if self._carries_checkpoint and code != STOPPED:
                name = checkpoint_name(self.brief.id)
                path = os.path.join(self.brief.folder, name)
                source = Source({name: path} if os.path.isdir(path) else {})
                yield from self._courier.consignment(source, source.entries(), is_checkpoint=True)

        unsent: list[Iterator[Request]] = []
        failure: RotaError | OSError | None = None
        try:
            for request in files():
                self._courier.ask(request)
        except (RotaError, OSError) as error:
            failure, unsent = error, [files()]
            tell(f"cannot deliver the outputs: {_why(error)}")
        try:
            if isinstance(failure, Unreachable):
                raise failure
            for log in self._logs:
                log.send(self._courier)
            if failure is not None:
                self._courier.ask(parcels.Discard())
        except (RotaError, OSError) as error:
            failure = failure or error
            unsent += [log.rest(self._courier) for log in self._logs]

        shortfall = self._shortfall if has_succeeded else None
        if failure is not None and code not in (STOPPED, MIGRATED):
            cause = Cause(shortfall.code, shortfall.message) if shortfall else cause
            self._keep(chain(*unsent, [parcels.Outcome(status, cause)]), _why(failure))
        if shortfall is not None:
            raise shortfall

    def _gather(self, *, insist: bool) -> dict[bytes, bytes]:
        """Put what goes to URLs. Gives the rest, with what could not be put, by name."""
        folder = self.brief.folder
        homeward: dict[bytes, bytes] = {}
        for text, url in self._terms.outputs:
            pattern = os.fsencode(self._filled(text))
            is_literal = os.path.exists(os.path.join(folder, pattern))
            names = [pattern] if is_literal else glob.glob(pattern, root_dir=folder, recursive=True)
            paths = {os.path.normpath(name): os.path.join(folder, name) for name in names}
            paths = {k: v for k, v in paths.items() if os.path.isfile(v) or os.path.isdir(v)}
            if not paths and insist:
                self._fall_short("missing_output", f'its output "{shown(pattern)}" is missing')
            try:
                if url is not None and paths:
                    self._put(paths, self._filled(url), is_literal)
                    continue
            except (RotaError, OSError) as error:
                self._fall_short("upload_failed", f"{_why(error)}; it went to the job's folder")
            homeward |= paths
        return homeward

    def _put(self, paths: dict[bytes, bytes], url: str, is_literal: bool) -> None:
        """A folder's files go below the URL, and so do those that a pattern found."""
        for entry in Source(paths).entries():
            if stat.S_ISREG(entry.mode):
                inside: bytes | None = entry.name
                if is_literal and entry.name in paths:
                    inside = os.path.basename(entry.name) if url.endswith("/") else None
                elif is_literal:
                    inside = os.path.relpath(entry.name, next(iter(paths)))
                path = os.path.join(self.brief.folder, entry.name)
                Urls(self.brief.path).put(Path(os.fsdecode(path)), url, inside)

    def _consignment(self, paths: dict[bytes, bytes], unchanged: set[Entry]) -> Iterator[Request]:
        source = Source(paths)
        entries = [entry for entry in source.entries() if entry not in unchanged]
        return self._courier.consignment(source, entries)

    def _staged_in(self) -> list[Entry]:
        with suppress(OSError):
            return msgpack.decode(self._inputs.read_bytes(), type=list[Entry])
        return []

    def _fall_short(self, code: str, message: str) -> None:
        tell(message)
        self._shortfall = self._shortfall or Verdict(code, message)

    def _keep(self, requests: Iterator[Request | parcels.Outcome], why: str) -> None:
        brief = self.brief
        failed = f"its outputs did not reach {self._terms.host}: {why}"
        try:
            kept.keep(brief.kept, map(parcels.wrap, requests))
        except (RotaError, OSError) as error:
            lost = f"{failed}. Nor could {brief.host} keep them: {_why(error)}"
            raise Verdict("missing_output", lost) from None
        how = f"{brief.host} keeps them for {kept.DAYS} days; `rota deliver {brief.id}` tries again"
        raise Verdict(UNDELIVERED, f"{failed}. {how}")

    @cached_property
    def _courier(self) -> Courier:
        gateway, request = Gateway(Home.find()), {"op": "carry", "id": self.brief.id}
        terms = self._terms
        return Courier(lambda parcel: gateway.exchange(request, parcel)[1], terms.secret, terms.key)

    @property
    def _logs(self) -> list[Log]:
        logs = self.brief.logs.items()
        return [Log(f"{self.brief.scratch}/{stream}", stream, *rest) for stream, rest in logs]

    @property
    def _carries_checkpoint(self) -> bool:
        checkpoint = self.order.kinds.checkpoint if self.order.kinds else None
        return checkpoint is not None and checkpoint.environment.folder is None

    def _filled(self, text: bytes) -> str:
        return filled(os.fsdecode(text), self.order.job, self.order.task)


def _why(error: Exception) -> str:
    return described(error) if isinstance(error, OSError) else str(error)
