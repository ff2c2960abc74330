"""Asks a task to save checkpoints, at intervals and before it migrates, and restarts from them."""

import os
import shutil
import signal
from pathlib import Path

from rota.model.files.staged_paths import checkpoint_name
from rota.model.jobs import kinds
from rota.model.jobs.job import Cause
from rota.model.units import parse_signal
from rota.node.kinds import command_process
from rota.node.kinds.base import Kind, RunSetup, StarterInput, write_to_log
from rota.node.kinds.checkpoint_detection import SaveDetector
from rota.node.kinds.command_process import Command, RunningCommand, StepFailure, task_environment
from rota.node.shepherd.numbered_backup import move_aside
from rota.node.shepherd.signal_handler_check import expecting


class Checkpoint(Kind[kinds.Checkpointing]):
    def __init__(self, starter_input: StarterInput, options: kinds.Checkpointing) -> None:
        super().__init__(starter_input, options)
        self._settings = options.environment
        self._detector: SaveDetector | None = None
        self._has_survived_a_save = False
        self._keep_marker = Path(self.input.scratch, ".rota-keep-checkpoint")  # for the next step

    @property
    def _folder(self) -> bytes:
        parent = os.fsencode(self._settings.folder or self.input.folder)
        return os.path.join(parent, checkpoint_name(self.input.id))

    def configure(self, setup: RunSetup) -> None:
        setup.starter["grace"] = self._settings.grace
        setup.run["variables"] |= {
            b"SGE_CKPT_ENV": self.options.name.encode(),
            b"SGE_CKPT_DIR": os.path.dirname(self._folder),
            b"ROTA_CHECKPOINT_DIR": self._folder,
        }

    def prepare(self, command: Command) -> None:
        try:
            if not self.order.rerun:  # Any existing folder belongs to another cluster's job.
                move_aside(self._folder)
            is_restart = os.path.isdir(self._folder)
            os.makedirs(self._folder, 0o700, exist_ok=True)
        except OSError as error:
            why = f"cannot make the checkpoint folder {os.fsdecode(self._folder)}: {error.strerror}"
            raise StepFailure("setup_failed", why) from None
        command.variables.setdefault(b"ROTA_RESTARTED", b"0")
        if is_restart and (line := self._settings.restart_command):
            command.words[:0] = [b"/bin/sh", b"-c", line.encode(), b"restart"]

    def started(self, running: RunningCommand) -> None:
        self._running = running
        running.in_thread(lambda: self._save_when_due(running))

    def _save_when_due(self, running: RunningCommand) -> None:
        settings = self._settings
        has_asked = False
        while not running.must_migrate.wait(settings.interval):
            self._has_survived_a_save = has_asked and settings.migrate_command is None
            if not running.is_ending.is_set():
                has_asked = self._save(running, settings.command) or settings.command is not None

        self._detector = SaveDetector(Path(os.fsdecode(self._folder)), running.task_processes)
        running.in_thread(self._detector.poll_forever)
        line = settings.migrate_command or settings.command
        if not self._save(running, line):  # After a signal, only its exit shows that it has saved.
            running.finish(-signal.SIGTERM)

    def _save(self, running: RunningCommand, line: str | None) -> bool:
        """Asks for a checkpoint, and says whether that was done by signalling a process."""
        if line is not None:
            if status := running.start_helper(line.encode()).wait():
                write_to_log(f"the checkpoint command exited with status {status}")
            return False
        if self._settings.signal is None:
            return False
        number = parse_signal(self._settings.signal)
        ready = expecting(running.task_processes(), number)
        for process in ready:
            process.signal(number)
        if not ready:
            why = f"no process of the job handles {number.name}"
            write_to_log(f"no checkpoint was taken, since {why}")
        return bool(ready)

    def has_finished(self, status: int) -> bool:
        """Says whether the command has done all its work, even if it was asked to migrate.

        The exit status 0 means that it has, unless the command has saved and done nothing since.
        """
        if status or self._running.is_ending.is_set():
            return False
        if self._detector is None or self._has_survived_a_save:
            return True
        if self._detector.has_only_saved():
            return False
        if self._detector.has_saved:
            self._keep_marker.touch()
            write_to_log(
                "it went on after it had saved and exited with status 0, so it has finished. "
                f"Its checkpoint is kept, and `rota requeue {self.input.id}` would go on from it"
            )
        return True

    def after(self, status: int, cause: Cause | None) -> None:
        if status or cause or self._keep_marker.exists():
            return  # The task may run again.
        if line := self._settings.clean_command:
            cleaning = Command([b"/bin/sh", b"-c", line.encode()], task_environment())
            if failure := command_process.spawn(cleaning).wait():
                write_to_log(f"the checkpoint's clean command exited with status {failure}")
        shutil.rmtree(self._folder, ignore_errors=True)
