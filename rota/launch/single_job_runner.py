"""Runs one job with no cluster, under a keeper of its own in a temporary folder."""

import asyncio
import getpass
import os
import signal
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from msgspec.structs import asdict

from rota.api import job_builder
from rota.model.cluster.capabilities import Capabilities
from rota.model.jobs.job import Cause
from rota.model.messages.events import Submit
from rota.model.messages.host_orders import ApplySettings, CacheBlob, Start, Stop
from rota.model.messages.host_reports import STOPPED, Ended
from rota.model.settings.site import ExecutionSettings, JobSettings
from rota.model.users import Caller
from rota.node import capabilities
from rota.node.keeper import daemon, framing
from rota.node.spool import Spool
from rota.protocol import requests
from rota.protocol.cluster_folder import ClusterFolder, this_host

_POLL_INTERVAL = 0.05
_SAMPLE_INTERVAL = 0.5
_KEEPER_TIMEOUT = 20.0


def capabilities_here(refresh: bool) -> Capabilities:
    found, is_complete = capabilities.known()
    return found if is_complete and not refresh else capabilities.probe()


def run(fields: dict[str, Any], script: bytes, write: Callable[[bytes], None]) -> dict[str, Any]:
    """Runs the job, and returns those fields of `rota show` that need no cluster."""
    with tempfile.TemporaryDirectory(prefix="rota-standalone-") as folder:
        log = os.path.join(folder, "log")
        fields = fields | {"options": {"stdout": log} | fields["options"]}
        request = requests.Submit.read({"token": "standalone", **fields})
        caller = Caller(getpass.getuser(), frozenset(), True)
        submit = job_builder.submit_command(request, script, caller, this_host())
        spool = Spool(ClusterFolder(os.path.join(folder, "home")), this_host())
        spool.prepare()
        try:
            with open(log, "a+b", buffering=0) as file:
                end = asyncio.run(_run_on_keeper(spool, submit, lambda: write(file.read())))
        finally:
            spool.clean_up()
    return _report(submit, end)


async def _run_on_keeper(spool: Spool, submit: Submit, pass_on_output: Callable[[], None]) -> Ended:
    async with asyncio.timeout(_KEEPER_TIMEOUT):
        reader, writer, _ = await daemon.connect_to_keeper(spool)

    def stop() -> None:
        writer.write(framing.frame([Stop(1)]))

    async def end() -> Ended:
        while True:
            for report in framing.decode_reports(await framing.read_frame(reader)):
                if isinstance(report, Ended):
                    return report

    with closing(writer):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        settings = ExecutionSettings(sample_interval=_SAMPLE_INTERVAL)
        blobs = [CacheBlob(*each) for each in submit.blobs.items()]
        writer.write(framing.frame([ApplySettings(settings), *blobs, _start_order(submit)]))
        ending = asyncio.create_task(end())
        while not ending.done():
            await asyncio.wait([ending], timeout=_POLL_INTERVAL)
            try:
                pass_on_output()
            except BrokenPipeError:
                stop()
    with suppress(TimeoutError):
        async with asyncio.timeout(_KEEPER_TIMEOUT):
            while spool.has_keeper:
                await asyncio.sleep(0.005)
    return ending.result()


def _start_order(submit: Submit) -> Start:
    spec = submit.spec
    return Start(
        attempt=1,
        job=1,
        task=None,
        launch=spec.launch,
        resources=spec.request.resources,
        queue_width=0,
        kill_grace=JobSettings().kill_grace,
        queue_timeout=_KEEPER_TIMEOUT,
        time_limit=spec.request.time_limit,
        limits=spec.limits,
        kinds=spec.kinds,
    )


def _report(submit: Submit, end: Ended) -> dict[str, Any]:
    cause, usage, spec = end.cause, end.usage, submit.spec
    state = "failed" if cause or end.exit_code else "succeeded"
    if cause is None and end.exit_code:
        cause = Cause.of_exit(end.exit_code)
    elif cause is not None and cause.code == STOPPED:
        state, cause = "cancelled", Cause("cancelled", "it was cancelled")
    slot_seconds = (end.ended_at - end.started_at) * spec.request.resources.cpus
    return {
        "name": spec.name,
        "state": state,
        "reason": cause and cause.code,
        "message": cause and cause.message,
        "exit_code": end.exit_code,
        "started_at": end.started_at,
        "ended_at": end.ended_at,
        "cpu_seconds": usage.cpu_seconds,
        "max_rss": usage.max_rss,
        "efficiency": usage.cpu_seconds / slot_seconds if slot_seconds else None,
        "usage": asdict(usage),
    }
