"""A real keeper with real shepherds, driven as a host actor would, with no Ray."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from itertools import count

from msgspec import msgpack
from msgspec.structs import replace

from rota.model.jobs.launch import Launch, digest
from rota.model.jobs.request import Resources
from rota.model.messages.host_orders import (
    Acknowledge,
    ApplySettings,
    CacheBlob,
    Recall,
    Start,
    Stop,
)
from rota.model.messages.host_reports import Ended, Sampled, StillOnHost
from rota.model.settings.site import ExecutionSettings
from rota.node.keeper import daemon, framing, query_server
from rota.node.spool import Spool
from rota.protocol.cluster_folder import ClusterFolder
from tests.support.waiting import is_alive, until


class KeeperRig:
    def __init__(self, folder, summon=daemon.start_keeper, gpus=(), **settings):
        """`gpus` has the ids that the host offers, such as "01"."""
        self.summon = summon
        self.clock_offset = 0.0  # of the keeper's clock
        self._settings = ExecutionSettings(**settings)
        self._gpus = dict.fromkeys(gpus, "")
        self.spool = Spool(ClusterFolder(folder), "node")
        self.spool.prepare()
        self._attempts = count(1)
        self._socket = None
        self._reports = []
        self.connect()

    def connect(self):
        previous, next_summons = self._socket, 0.0

        def greet():
            """A keeper that is dying or leaving may still take a call, and then drop it."""
            nonlocal next_summons
            if time.monotonic() >= next_summons and not self.spool.has_keeper:
                self.summon(self.spool)
                next_summons = time.monotonic() + 1
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(60)
            with suppress(ConnectionError, FileNotFoundError):
                self._socket.connect(str(self.spool.keeper_socket))
                if self._socket.recv(1, socket.MSG_PEEK):
                    return msgpack.decode(self._frame(), type=framing.Hello)
            self._socket.close()
            return None

        self.inventory = until(greet).inventory
        if previous is not None:
            previous.close()
        self.arrange()
        return self.inventory

    def arrange(self, **settings):
        """Gives the host's report under the new settings."""
        self._settings = replace(self._settings, **settings)
        asked_at = time.time() + self.clock_offset
        self.send(ApplySettings(self._settings, self._gpus))
        return self.next_sample(asked_at).load

    def offer(self, gpus):
        self._gpus = dict.fromkeys(gpus, "")
        return self.arrange()

    def next_sample(self, after=None):
        """The report of the next pass to end."""
        after = after or time.time() + self.clock_offset
        while True:
            reports = framing.decode_reports(self._frame())
            self._reports += [report for report in reports if not isinstance(report, Sampled)]
            for report in reports:
                if isinstance(report, Sampled) and report.load.at >= after:
                    return report

    def ask(self, question):
        return asyncio.run(query_server.ask(self.spool, question))

    def inspect(self, attempt):
        return until(lambda: self.ask(query_server.Inspect([attempt])))[0]

    def _frame(self):
        size = int.from_bytes(self._read(4), "big")
        return self._read(size)

    def _read(self, size):
        content = b""
        while len(content) < size:
            more = self._socket.recv(size - len(content))
            assert more, "the keeper has gone"
            content += more
        return content

    def send(self, *orders):
        self._socket.sendall(framing.frame(list(orders)))

    def start(self, command, cwd=None, stdout=None, script=None, variables=None, **fields):
        """Gives the attempt, which is the job's id too."""
        words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        environment = msgpack.encode({b"PATH": os.environb[b"PATH"]} | (variables or {}))
        cwd = os.fsencode(cwd or os.getcwd())
        launch = Launch(tuple(map(os.fsencode, words)), cwd, digest(environment), 0o022, stdout)
        if script is not None:
            launch = replace(launch, script=digest(script), interpreter=(b"/bin/sh",))
            self.send(CacheBlob(digest(script), script))
        content, attempt = msgpack.encode(launch), next(self._attempts)
        defaults = {"resources": Resources(), "kill_grace": 0.2}
        defaults |= {"queue_width": 8, "queue_timeout": 60}
        self.send(
            CacheBlob(digest(environment), environment),
            CacheBlob(digest(content), content),
            Start(attempt, attempt, None, digest(content), **defaults | fields),
        )
        return attempt

    def report(self, attempt, kind=Ended):
        while True:
            for report in self._reports:
                if report.attempt == attempt and isinstance(report, kind):
                    self._reports.remove(report)
                    return report
            reports = framing.decode_reports(self._frame())
            self._reports += [report for report in reports if not isinstance(report, Sampled)]

    def run(self, command, **fields):
        return self.report(self.start(command, **fields))

    def stop(self, attempt):
        self.send(Stop(attempt))
        return self.report(attempt)

    def acknowledge(self, *attempts):
        self.send(Acknowledge(list(attempts)), Recall(0))
        self.report(0, StillOnHost)

    def ends(self, *attempts):
        """Open a new session, and give the ends of these, whether they came before it or after."""
        inventory = self.connect()
        ended = {report.attempt: report for report in inventory.ended}
        assert set(attempts) <= {*ended, *inventory.running}, "the host denies having started it"
        return [ended.get(attempt) or self.report(attempt) for attempt in attempts]

    def shepherd_of(self, attempt):
        """Its status, once it has taken the attempt."""

        def find():
            statuses = (self.spool.status(path.name) for path in self.spool.shepherds.iterdir())
            return next((each for each in statuses if each.get("attempt") == attempt), None)

        return until(find)

    def kill(self):
        os.kill(self.inventory.keeper_pid, signal.SIGKILL)
        until(lambda: not self.spool.has_keeper)

    def hang_up(self):
        self._socket.close()

    def close(self):
        with suppress(OSError):
            self.send(*map(Stop, self.connect().running))
        self.hang_up()
        until(lambda: not is_alive(self.inventory.keeper_pid) and not self.spool.has_keeper)
        self.spool.clean_up()


def summoner(**variables):
    """Starts keepers with more variables than a host actor would pass on."""

    def summon(spool):
        words = [sys.executable, "-P", "-m", "rota.node.keeper.daemon", spool.home.path, spool.host]
        subprocess.run(words, env=os.environ | variables, cwd="/", check=True)

    return summon


def python(code):
    return [sys.executable, "-I", "-S", "-c", textwrap.dedent(code)]
