"""Finds out what this host can do, such as running Java, MPI or virtual machines.

Probes that take seconds (a JVM's speed, fsspec's back ends) run in another process, and their
results are cached until the probed program changes.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from glob import glob
from importlib.util import find_spec
from pathlib import Path

from rota import __version__
from rota.model.cluster.capabilities import CAPABILITIES, Capabilities
from rota.node import processes
from rota.node.confine import host_cgroup
from rota.node.python_commands import python_command
from rota.protocol.cluster_folder import this_host

QEMU = f"qemu-system-{os.uname().machine}"
PLUG_IN = "rota-transfer-"

_BUILT_IN_SCHEMES = {"file", "http", "https"}
_NOT_STORAGE = {  # These fsspec schemes wrap another file system, or live in one process.
    "arrow_hdfs", "async_wrapper", "asyncwrapper", "blockcache", "cached", "data", "dir",
    "filecache", "generic", "local", "memory", "reference", "simplecache", "tar", "zip",
}  # fmt: skip
_TIMEOUT = 60.0
_NO_PTRACE = b"3"


def known() -> tuple[Capabilities, bool]:
    """Returns the capabilities that are known without a slow probe, and whether that is all."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if (cache := json.loads(_cache_path().read_text()))["for"] == _fingerprint():
            return _all_capabilities(cache["found"]), True
    return _all_capabilities({}), False


def probe() -> Capabilities:
    fingerprint, found = _fingerprint(), {}
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        command = python_command(__name__, "print_slow_probes")
        output = subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=3 * _TIMEOUT)
        found = json.loads(output)
        _cache_path().parent.mkdir(parents=True, exist_ok=True)
        draft = _cache_path().with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps({"for": fingerprint, "found": found}))
        draft.replace(_cache_path())
    return _all_capabilities(found)


def print_slow_probes() -> None:
    os.nice(19)
    print(json.dumps(_java() | {"transfer_schemes": ",".join(_fsspec_schemes())}))


def has_kvm() -> bool:
    return os.access("/dev/kvm", os.R_OK | os.W_OK)


def has_encryption() -> bool:
    folders = getattr(find_spec("cryptography"), "submodule_search_locations", None) or ()
    return any(Path(each, "hazmat/primitives/hpke.py").exists() for each in folders)


def _all_capabilities(slow: Capabilities) -> Capabilities:
    plug_ins = {
        name.removeprefix(PLUG_IN)
        for folder in os.get_exec_path()
        for name in glob(f"{PLUG_IN}*", root_dir=folder)
        if os.access(os.path.join(folder, name), os.X_OK)
    }
    schemes = _BUILT_IN_SCHEMES | plug_ins | set(str(slow.get("transfer_schemes", "")).split(","))
    has_vm = shutil.which(QEMU) is not None
    found: Capabilities = {
        "rota_version": __version__,
        "has_file_transfer": True,
        "has_encryption": has_encryption(),
        "has_reconnect": True,
        "has_mpi": bool(shutil.which("mpirun") or shutil.which("mpiexec")),
        "has_tool_daemons": processes.read("/proc/sys/kernel/yama/ptrace_scope")[:1] != _NO_PTRACE,
        "has_deferral": True,
        "has_local_jobs": True,
        "runs_as_owner": os.getuid() == 0,
        "has_cgroups": host_cgroup.is_possible(),
        "has_java": shutil.which("java") is not None,
        "has_vm": has_vm,
        "has_kvm": has_vm and has_kvm(),
        **slow,
        "transfer_schemes": ",".join(sorted(schemes - {""})),
    }
    return {name: found[name] for name in CAPABILITIES if name in found}


def _cache_path() -> Path:
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(folder, "rota", f"capabilities-{this_host()}.json")


def _fingerprint() -> list[str]:
    """Identifies the installed software. Installing a package changes its folder's mtime."""
    paths = [shutil.which("java"), sysconfig.get_path("purelib"), sys.executable]
    real = [os.path.realpath(path) for path in paths if path and os.path.exists(path)]
    return [__version__, *(f"{path} {os.stat(path).st_mtime_ns}" for path in real)]


def _java() -> Capabilities:
    text = _run_java("-XshowSettings:properties", "-version")
    properties = dict(re.findall(r"(?m)^\s+(java\.[\w.]+) = (.*)$", text))
    if "java.specification.version" not in properties:
        return {"has_java": False}
    found: Capabilities = {
        "java_vendor": properties["java.vendor"],
        "java_version": properties["java.version"],
        "java_specification": float(properties["java.specification.version"].removeprefix("1.")),
    }
    # Only a JDK can run a source file, so a bare runtime reports no speed.
    if speed := re.search(r"MFlops (\d+)", _run_java(str(Path(__file__).with_name("Flops.java")))):
        found["java_mflops"] = float(speed[1])
    return found


def _run_java(*words: str) -> str:
    java = ["java", "-XX:-UsePerfData", *words]
    with suppress(OSError, subprocess.SubprocessError):
        output = subprocess.check_output(java, stderr=subprocess.STDOUT, timeout=_TIMEOUT)
        return output.decode(errors="replace")
    return ""


def _fsspec_schemes() -> list[str]:
    """Returns the URL schemes whose fsspec back ends are installed."""
    if find_spec("fsspec") is None:
        return []
    import fsspec

    schemes = []
    for scheme in set(fsspec.available_protocols()) - _NOT_STORAGE:
        with suppress(Exception):  # Importing a back end may fail in any way.
            fsspec.get_filesystem_class(scheme)
            schemes.append(scheme)
    return schemes
