"""Finding out what this host can do.

What takes seconds to learn (a JVM's speed, fsspec's back ends) is learnt in another process, and
cached until the program in question changes.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from rota import __version__
from rota.model.cluster.capabilities import CAPABILITIES, Capabilities
from rota.node import processes
from rota.node.confine import cgroups
from rota.node.helper_programs import python_running
from rota.protocol.cluster_folder import this_host

QEMU = f"qemu-system-{os.uname().machine}"
PLUG_IN = "rota-transfer-"

_OWN_SCHEMES = {"file", "http", "https"}
_NOT_PLACES = {  # these of fsspec's wrap another file system, or live inside one process
    "arrow_hdfs", "async_wrapper", "asyncwrapper", "blockcache", "cached", "data", "dir",
    "filecache", "generic", "local", "memory", "reference", "simplecache", "tar", "zip",
}  # fmt: skip
_TIMEOUT = 60.0
_NO_PTRACE = b"3"


def known() -> tuple[Capabilities, bool]:
    """All that can be told at once, and whether that is all."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if (cache := json.loads(_cache().read_text()))["for"] == _fingerprint():
            return _with(cache["found"]), True
    return _with({}), False


def probe() -> Capabilities:
    fingerprint, found = _fingerprint(), {}
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        command = python_running(__name__, "print_slow_ones")
        found = json.loads(
            subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=3 * _TIMEOUT)
        )
        _cache().parent.mkdir(parents=True, exist_ok=True)
        draft = _cache().with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps({"for": fingerprint, "found": found}))
        draft.replace(_cache())
    return _with(found)


def print_slow_ones() -> None:
    os.nice(19)
    print(json.dumps(_java() | {"transfer_schemes": ",".join(_fsspec_schemes())}))


def has_kvm() -> bool:
    return os.access("/dev/kvm", os.R_OK | os.W_OK)


def has_encryption() -> bool:
    places = getattr(find_spec("cryptography"), "submodule_search_locations", None) or ()
    return any(Path(each, "hazmat/primitives/hpke.py").exists() for each in places)


def _with(slow: Capabilities) -> Capabilities:
    plug_ins = {
        path.name.removeprefix(PLUG_IN)
        for folder in os.get_exec_path()
        for path in _plug_ins_in(folder)
    }
    schemes = _OWN_SCHEMES | plug_ins | set(str(slow.get("transfer_schemes", "")).split(","))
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
        "has_cgroups": _has_cgroups(),
        "has_java": shutil.which("java") is not None,
        "has_vm": has_vm,
        "has_kvm": has_vm and has_kvm(),
        **slow,
        "transfer_schemes": ",".join(sorted(schemes - {""})),
    }
    return {name: found[name] for name in CAPABILITIES if name in found}


def _plug_ins_in(folder: str) -> list[Path]:
    with suppress(OSError):
        return [path for path in Path(folder).glob(f"{PLUG_IN}*") if os.access(path, os.X_OK)]
    return []


def _has_cgroups() -> bool:
    if (group := cgroups.establish(f"rota-probe-{os.urandom(4).hex()}")) is not None:
        group.remove()
    return group is not None


def _cache() -> Path:
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(folder, "rota", f"capabilities-{this_host()}.json")


def _fingerprint() -> list[str]:
    """Installing a package changes the time of the folder that holds it."""
    paths = [shutil.which("java"), sysconfig.get_path("purelib"), sys.executable]
    real = [os.path.realpath(path) for path in paths if path and os.path.exists(path)]
    return [__version__, *(f"{path} {os.stat(path).st_mtime_ns}" for path in real)]


def _java() -> Capabilities:
    text = _from_java("-XshowSettings:properties", "-version")
    properties = dict(re.findall(r"(?m)^\s+(java\.[\w.]+) = (.*)$", text))
    if "java.specification.version" not in properties:
        return {"has_java": False}
    found: Capabilities = {
        "java_vendor": properties["java.vendor"],
        "java_version": properties["java.version"],
        "java_specification": float(properties["java.specification.version"].removeprefix("1.")),
    }
    # It takes a JDK to run a source file, so a bare runtime has no figure.
    if speed := re.search(r"MFlops (\d+)", _from_java(str(Path(__file__).with_name("Flops.java")))):
        found["java_mflops"] = float(speed[1])
    return found


def _from_java(*words: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            ["java", "-XX:-UsePerfData", *words],
            stderr=subprocess.STDOUT,
            timeout=_TIMEOUT,
            errors="replace",
        )
    return ""


def _fsspec_schemes() -> list[str]:
    """Those whose packages are installed."""
    if find_spec("fsspec") is None:
        return []
    import fsspec

    schemes = []
    for scheme in set(fsspec.available_protocols()) - _NOT_PLACES:
        with suppress(Exception):  # a back end's import may fail in any way
            fsspec.get_filesystem_class(scheme)
            schemes.append(scheme)
    return schemes
