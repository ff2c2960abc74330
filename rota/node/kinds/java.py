"""A class or jar in the host's JVM."""

import os
import re
import shutil
import stat
import subprocess

from rota.model.jobs import kinds
from rota.node.kinds.base import Brief, Command, Kind, Verdict

_HEAP = 0.75  # of the memory; the JVM needs the rest for code, stacks and its collector
_TAIL = 1 << 16
_TRIAL_TIMEOUT = 30.0
_UNCAUGHT = re.compile(rb'Exception in thread "main" (.*)')


class Java(Kind):
    on_every_host = True

    def __init__(self, brief: Brief, terms: kinds.Java) -> None:
        super().__init__(brief)
        self._terms = terms
        self._command = Command([], {})
        self._log_size = 0

    def prepare(self, command: Command) -> None:
        if (java := shutil.which("java", path=self.brief.path)) is None:
            raise Verdict("jvm_failed", f"host {self.brief.host} has no java", 127)
        resources, main = self.order.resources, command.words[0]
        words = [os.fsencode(java), b"-XX:ActiveProcessorCount=%d" % resources.cpus]
        words.append(b"-Djava.io.tmpdir=" + command.variables[b"TMPDIR"])
        if resources.memory:
            words.append(b"-Xmx%dk" % (resources.memory * _HEAP // 1024))

        path = list(self._terms.class_path)
        if main.endswith(b".class"):
            folder, name = os.path.split(main.removesuffix(b".class"))
            words += [b"-cp", b":".join([folder or b".", *path]), name]
        elif not main.endswith(b".jar"):
            words += [b"-cp", b":".join(path), main] if path else [main]
        elif path:  # with -jar, the JVM would ignore them
            words += [b"-cp", b":".join([main, *path]), _main_class(main)]
        else:
            words += [b"-jar", main]
        command.words[:1] = words
        self._command, self._log_size = command, os.fstat(2).st_size

    def ended(self, status: int) -> None:
        """The JVM exits with 1 whether it could not start, or the program threw or chose to."""
        if status != 1:
            return
        java, *rest = self._command.words
        try:
            trial = subprocess.run(
                [java, b"--dry-run", *rest],
                env=self._command.variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_TRIAL_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            return
        if trial.returncode == 1 and b"--dry-run" not in trial.stdout:  # Java 8 does not have it
            lines = trial.stdout.decode(errors="replace").splitlines()
            why = "; ".join([each for each in lines if not each.startswith("Picked up")][:2])
            raise Verdict("jvm_failed", f"the JVM could not start it: {why}")
        if thrown := _UNCAUGHT.findall(self._errors()):
            what = thrown[-1][:300].decode(errors="replace").strip()
            raise Verdict("java_exception", f"it did not catch {what}")

    def _errors(self) -> bytes:
        if not stat.S_ISREG((log := os.fstat(2)).st_mode):
            return b""
        with open("/proc/self/fd/2", "rb") as file:
            file.seek(max(self._log_size, log.st_size - _TAIL))
            return file.read(_TAIL)


def _main_class(jar: bytes) -> bytes:
    import zipfile

    name = os.fsdecode(jar)
    try:
        with zipfile.ZipFile(name) as archive:
            manifest = re.sub(rb"\r?\n ", b"", archive.read("META-INF/MANIFEST.MF"))
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise Verdict("jvm_failed", f"cannot read the manifest of {name}: {error}") from None
    if (found := re.search(rb"(?m)^Main-Class: *(\S+)", manifest)) is None:
        raise Verdict("jvm_failed", f"the manifest of {name} names no Main-Class")
    return found[1]
