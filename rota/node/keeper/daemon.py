"""Starts a keeper outside Ray's process tree, without the settings that Ray gives its workers.

A keeper may die at any moment and lose nothing. So one that is in the way is simply killed.
"""

import asyncio
import fcntl
import gc
import logging
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import msgpack

from rota.model.errors import Refused
from rota.node import processes
from rota.node.keeper import code_version, framing
from rota.node.keeper.main import Keeper
from rota.node.processes import Process
from rota.node.spool import Spool
from rota.protocol.cluster_folder import ClusterFolder

_START_EVERY = 1.0
_HELLO_TIMEOUT = 10.0
_INHERITED = ("PATH", "LANG", "LC_", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUSERBASE", "HOME")


def start_keeper(spool: Spool) -> None:
    """Starts a keeper. If one is running already, the new one exits."""
    environment = {name: os.environ[name] for name in os.environ if name.startswith(_INHERITED)}
    with ExitStack() as files:
        log = subprocess.DEVNULL
        with suppress(OSError):  # On a full disk, the keeper runs without a log.
            path = Path(spool.home.logs, f"keeper-{spool.host}.log")
            log = files.enter_context(open(path, "ab")).fileno()
        subprocess.run(
            [sys.executable, "-P", "-m", "rota.node.keeper.daemon", spool.home.path, spool.host],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=environment,
            check=True,
        )


async def connect_to_keeper(
    spool: Spool,
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, framing.Hello]:
    """Connects to a keeper of this release, and keeps starting one until one answers."""
    loop = asyncio.get_running_loop()
    next_start, has_replaced = 0.0, False
    spool.check_format()
    resume_if_stopped(spool)
    while True:
        with suppress(ConnectionError, FileNotFoundError, asyncio.IncompleteReadError):
            reader, writer = await asyncio.open_unix_connection(spool.keeper_socket)
            with ExitStack() as unless_kept:
                unless_kept.callback(writer.close)
                hello = await _read_hello(reader, may_replace=not has_replaced)
                if hello is not None:
                    unless_kept.pop_all()
                    return reader, writer, hello
                await _kill(spool)
                next_start, has_replaced = 0.0, True
        if loop.time() >= next_start:
            spool.prepare()
            resume_if_stopped(spool)
            await asyncio.to_thread(start_keeper, spool)
            next_start = loop.time() + _START_EVERY
        await asyncio.sleep(0.01)


async def _read_hello(reader: asyncio.StreamReader, *, may_replace: bool) -> framing.Hello | None:
    """Returns None if this keeper should be replaced."""
    try:
        async with asyncio.timeout(_HELLO_TIMEOUT):
            frame = await framing.read_frame(reader)
    except TimeoutError:
        return None
    header = msgpack.decode(frame, type=framing.HelloHeader)
    # If rota was upgraded under this process, a new keeper would not match it either.
    is_other = header.release != code_version.RUNNING
    if is_other and may_replace and code_version.installed() == code_version.RUNNING:
        return None
    if header.version != framing.VERSION:
        raise Refused(
            f"its keeper speaks version {header.version}, and not {framing.VERSION}, since "
            "rota was changed to another release while it ran; stop and start it there"
        )
    return msgpack.decode(frame, type=framing.Hello)


def resume_if_stopped(spool: Spool) -> None:
    if (keeper := _find(spool)) is not None and keeper.state == b"T":
        keeper.signal(signal.SIGCONT)


async def _kill(spool: Spool) -> None:
    if (keeper := _find(spool)) is not None:
        keeper.signal(signal.SIGKILL)
        while (now := _find(spool)) is not None and now.identity == keeper.identity:
            await asyncio.sleep(0.01)


def _find(spool: Spool) -> Process | None:
    """The keeper is whichever process holds the lock, so there is no pid file to go stale."""
    with suppress(OSError):
        lock = spool.keeper_lock.stat()
        held = rb"(?m)^\d+: FLOCK +ADVISORY +WRITE +(\d+) \w+:\w+:%d " % lock.st_ino
        for pid in map(int, re.findall(held, processes.read("/proc/locks"))):
            # /proc/locks has other device numbers on some file systems, so check the path too.
            if str(spool.keeper_lock.resolve()) in processes.open_files(pid):
                return processes.find(pid)
    return None


def main() -> None:
    # Ray kills a dead worker's children and its process group. A double fork and a new session
    # put the keeper beyond both.
    if os.fork():
        os._exit(0)
    os.setsid()
    os.umask(0o077)

    spool = Spool(ClusterFolder(sys.argv[1]), sys.argv[2])
    lock = os.open(spool.keeper_lock, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        spool.upgrade_format()
    except Refused as refusal:
        sys.exit(str(refusal))
    with suppress(OSError):  # Ray marks its workers as the first to be killed when memory runs out.
        Path("/proc/self/oom_score_adj").write_text("0")
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    processes.become_subreaper()
    gc.freeze()
    gc.set_threshold(20_000)  # A sample makes thousands of objects, and almost no cycles.
    asyncio.run(_run_keeper(spool))


async def _run_keeper(spool: Spool) -> None:
    def die(_: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
        """The next keeper starts from the spool, which is safer than going on half informed."""
        logging.critical("the keeper failed: %s", context, exc_info=context.get("exception"))  # type: ignore[arg-type]
        os._exit(1)

    asyncio.get_running_loop().set_exception_handler(die)
    try:
        await Keeper(spool).serve()
    except Exception:
        logging.exception("the keeper failed")
        os._exit(1)
    os._exit(0)  # A normal exit would wait for hung threads, and hold the lock meanwhile.


if __name__ == "__main__":
    main()
