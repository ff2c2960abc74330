"""Runs a Java class or jar in the host's JVM, and reports why it failed if it does."""

import os
import re
import shutil
import stat
import subprocess

from rota.model.jobs import kinds
from rota.node.kinds.base import Kind
from rota.node.kinds.command_process import Command, StepFailure

_HEAP_FRACTION = 0.75  # The JVM needs the rest of the memory for code, stacks and its collector.
_LOG_TAIL = 1 << 16
_DRY_RUN_TIMEOUT = 30.0
_UNCAUGHT = re.compile(rb'Exception in thread "main" (.*)')


class Java(Kind[kinds.Java]):
    on_every_host = True

    def prepare(self, command: Command) -> None:
        if (java := shutil.which("java", path=self.input.path)) is None:
            raise StepFailure("jvm_failed", f"host {self.input.host} has no java", 127)
        resources, main = self.order.resources, command.words[0]
        words = [os.fsencode(java), b"-XX:ActiveProcessorCount=%d" % resources.slots]
        words.append(b"-Djava.io.tmpdir=" + command.variables[b"TMPDIR"])
        if resources.memory:
            words.append(b"-Xmx%dk" % (resources.memory * _HEAP_FRACTION // 1024))

        path = list(self.options.class_path)
        if main.endswith(b".class"):
            folder, name = os.path.split(main.removesuffix(b".class"))
            words += [b"-cp", b":".join([folder or b".", *path]), name]
        elif not main.endswith(b".jar"):
            words += [b"-cp", b":".join(path), main] if path else [main]
        elif path:  # With -jar, the JVM would ignore the class path.
            words += [b"-cp", b":".join([main, *path]), _main_class(main)]
        else:
            words += [b"-jar", main]
        command.words[:1] = words
        self._command, self._log_size = command, os.fstat(2).st_size

    def ended(self, status: int) -> None:
        """The status 1 may mean that the JVM did not start, or that the program threw or exited."""
        if status != 1:
            return
        java, *rest = self._command.words
        try:
            dry_run = subprocess.run(
                [java, b"--dry-run", *rest],
                env=self._command.variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_DRY_RUN_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            return
        if dry_run.returncode == 1 and b"--dry-run" not in dry_run.stdout:  # Java 8 lacks the flag.
            lines = dry_run.stdout.decode(errors="replace").splitlines()
            why = "; ".join([each for each in lines if not each.startswith("Picked up")][:2])
            raise StepFailure("jvm_failed", f"the JVM could not start it: {why}")
        if thrown := _UNCAUGHT.findall(self._log_tail()):
            what = thrown[-1][:300].decode(errors="replace").strip()
            raise StepFailure("java_exception", f"it did not catch {what}")

    def _log_tail(self) -> bytes:
        if not stat.S_ISREG((log := os.fstat(2)).st_mode):
            return b""
        with open("/proc/self/fd/2", "rb") as file:
            file.seek(max(self._log_size, log.st_size - _LOG_TAIL))
            return file.read(_LOG_TAIL)


def _main_class(jar: bytes) -> bytes:
    import zipfile

    name = os.fsdecode(jar)
    try:
        with zipfile.ZipFile(name) as archive:
            manifest = re.sub(rb"\r?\n ", b"", archive.read("META-INF/MANIFEST.MF"))
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise StepFailure("jvm_failed", f"cannot read the manifest of {name}: {error}") from None
    if (found := re.search(rb"(?m)^Main-Class: *(\S+)", manifest)) is None:
        raise StepFailure("jvm_failed", f"the manifest of {name} names no Main-Class")
    return found[1]
