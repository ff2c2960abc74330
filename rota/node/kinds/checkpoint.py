"""A task that saves its state when it is told to, and goes on from there when it runs again."""

import os
import shutil
import signal
from pathlib import Path

from rota.model.files.staged_paths import checkpoint_name
from rota.model.jobs import kinds
from rota.model.jobs.job import Cause
from rota.model.units import parse_signal
from rota.node.kinds.base import Brief, Command, Kind, Setup, Verdict, tell
from rota.node.kinds.checkpoint_watch import SaveWatch
from rota.node.kinds.command_process import Running, spawn, variables
from rota.node.shepherd import signal_handlers
from rota.node.shepherd.move_aside import move_aside


class Checkpoint(Kind):
    def __init__(self, brief: Brief, terms: kinds.Checkpointing) -> None:
        super().__init__(brief)
        self._name, self._terms = terms.name, terms.environment
        self._running: Running
        self._move: SaveWatch | None = None
        self._has_outlived_a_save = False
        self._keep_mark = Path(brief.scratch, ".rota-keep-checkpoint")  # for the next step

    @property
    def _folder(self) -> bytes:
        above = os.fsencode(self._terms.folder or self.brief.folder)
        return os.path.join(above, checkpoint_name(self.brief.id))

    def arrange(self, setup: Setup) -> None:
        setup.starter["grace"] = self._terms.grace
        setup.run["variables"] |= {
            b"SGE_CKPT_ENV": self._name.encode(),
            b"SGE_CKPT_DIR": os.path.dirname(self._folder),
            b"ROTA_CHECKPOINT_DIR": self._folder,
        }

    def prepare(self, command: Command) -> None:
        try:
            if not self.order.rerun:  # it can only be that of another cluster's job
                move_aside(self._folder)
            is_restart = os.path.isdir(self._folder)
            os.makedirs(self._folder, 0o700, exist_ok=True)
        except OSError as error:
            why = f"cannot make the checkpoint folder {os.fsdecode(self._folder)}: {error.strerror}"
            raise Verdict("setup_failed", why) from None
        command.variables.setdefault(b"ROTA_RESTARTED", b"0")
        if is_restart and (line := self._terms.restart_command):
            command.words[:0] = [b"/bin/sh", b"-c", line.encode(), b"restart"]

    def started(self, running: Running) -> None:
        self._running = running
        running.beside(lambda: self._save_when_due(running))

    def _save_when_due(self, running: Running) -> None:
        terms = self._terms
        has_asked = False
        while not running.must_migrate.wait(terms.interval):
            self._has_outlived_a_save = has_asked and terms.migrate_command is None
            if not running.is_ending.is_set():
                has_asked = self._save(running, terms.command) or terms.command is not None

        self._move = SaveWatch(Path(os.fsdecode(self._folder)), running.family)
        running.beside(self._move.follow)
        line = terms.migrate_command or terms.command
        is_saving = self._save(running, line)
        if not is_saving:  # else nothing tells when it has done, but its exit
            running.finish(-signal.SIGTERM)

    def _save(self, running: Running, line: str | None) -> bool:
        """Says whether some process was signalled."""
        if line is not None:
            if status := running.helper(line.encode()).wait():
                tell(f"the checkpoint command exited with status {status}")
            return False
        if self._terms.signal is None:
            return False
        number = parse_signal(self._terms.signal)
        ready = signal_handlers.among(running.family(), number)
        for process in ready:
            process.signal(number)
        if not ready:
            tell(f"no checkpoint was taken, since no process of the job handles {number.name}")
        return bool(ready)

    def has_finished(self, status: int) -> bool:
        """Whether the command has done all its work, even if it was asked to save and move.

        The status 0 says so, unless the command has saved and done nothing since.
        """
        if status or self._running.is_ending.is_set():
            return False
        if self._move is None or self._has_outlived_a_save:
            return True
        if self._move.has_only_saved():
            return False
        if self._move.has_saved:
            self._keep_mark.touch()
            tell(
                "it went on after it had saved and exited with status 0, so it has finished. "
                f"Its checkpoint is kept, and `rota requeue {self.brief.id}` would go on from it"
            )
        return True

    def after(self, status: int, cause: Cause | None) -> None:
        if status or cause or self._keep_mark.exists():
            return  # it may be run again
        if line := self._terms.clean_command:
            cleaning = spawn(Command([b"/bin/sh", b"-c", line.encode()], variables()))
            if failure := cleaning.wait():
                tell(f"the checkpoint's clean command exited with status {failure}")
        shutil.rmtree(self._folder, ignore_errors=True)
