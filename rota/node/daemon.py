"""Starting a keeper outside Ray's process tree, clean of all that Ray gives its workers."""

import asyncio
import fcntl
import gc
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from rota.node import processes, wire
from rota.node.keeper import Keeper
from rota.node.spool import Spool
from rota.protocol.home import Home

_SUMMON_EVERY = 1.0
_KEPT_VARIABLES = ("PATH", "LANG", "LC_", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUSERBASE", "HOME")


def summon(spool: Spool) -> None:
    """Start a keeper. If there is one already, the new one leaves again."""
    environment = {
        key: value for key, value in os.environ.items() if key.startswith(_KEPT_VARIABLES)
    }
    with open(Path(spool.home.logs, f"keeper-{spool.host}.log"), "ab") as log:
        subprocess.run(
            [sys.executable, "-P", "-m", "rota.node.daemon", spool.home.path, spool.host],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=environment,
            check=True,
        )


async def reach(spool: Spool) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, wire.Hello]:
    """Connect to the keeper, and start one for as long as none answers."""
    loop = asyncio.get_running_loop()
    next_summons = 0.0
    while True:
        with suppress(ConnectionError, FileNotFoundError, asyncio.IncompleteReadError):
            reader, writer = await asyncio.open_unix_connection(spool.keeper_socket)
            return reader, writer, msgpack.decode(await wire.read_frame(reader), type=wire.Hello)
        if loop.time() >= next_summons:
            spool.prepare()
            await asyncio.to_thread(summon, spool)
            next_summons = loop.time() + _SUMMON_EVERY
        await asyncio.sleep(0.01)


def main() -> None:
    # Ray kills a dead worker's children and its process group. A double fork and a new session
    # put the keeper beyond both.
    if os.fork():
        os._exit(0)
    os.setsid()
    os.umask(0o077)

    spool = Spool(Home(sys.argv[1]), sys.argv[2])
    lock = os.open(spool.keeper_lock, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    with suppress(OSError):  # Ray marks its workers as the first to go when memory runs out
        Path("/proc/self/oom_score_adj").write_text("0")
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    processes.become_subreaper()
    gc.freeze()
    gc.set_threshold(20_000)  # a pass makes thousands of objects, and next to no cycles
    asyncio.run(_keep(spool))


async def _keep(spool: Spool) -> None:
    def die(_: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
        """The next keeper starts from the spool, which is safer than going on half informed."""
        logging.critical("the keeper failed: %s", context, exc_info=context.get("exception"))  # type: ignore[arg-type]
        os._exit(1)

    asyncio.get_running_loop().set_exception_handler(die)
    await Keeper(spool).serve()


if __name__ == "__main__":
    main()
