"""Serves the routes of Ray's Jobs API. A submission becomes a `--ray` job of the token's user."""

import asyncio
import codecs
import errno
import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from aiohttp import web

from rota.api.audit import record_action
from rota.api.context import Services
from rota.api.http import slow_clients
from rota.api.http.ray_jobs.idempotency import IdempotentSubmitter
from rota.api.http.ray_jobs.placement import Cluster, placement
from rota.api.http.ray_jobs.submission import RaySubmission
from rota.api.http.ray_jobs.uploads import Uploads
from rota.api.http.user_requests import HttpUser, user_of
from rota.api.remote_jobs import login_environment
from rota.capacity import ray_nodes
from rota.model import size_limits
from rota.model.errors import Invalid, NotFound, Refused, RotaError
from rota.model.files import code_archives
from rota.model.files.ray_output_paths import HTTP_JOBS_FOLDER
from rota.model.jobs.job import Target
from rota.model.settings.site import WebSettings
from rota.model.units import format_size
from rota.model.views.listings import JobView
from rota.protocol import requests
from rota.protocol.read_log_chunk import LARGEST_EXCERPT
from rota.store.http_state import HttpState, Submission

_API_VERSION = "4"
_POLL_INTERVAL = 0.5
_STATUSES = {
    "running": "RUNNING",
    "suspended": "RUNNING",
    "succeeded": "SUCCEEDED",
    "failed": "FAILED",
    "error": "FAILED",
    "cancelled": "STOPPED",
}
_FINISHED = ("succeeded", "failed", "error", "cancelled")


class RayJobs:
    def __init__(
        self, services: Services, store: HttpState, submitter: IdempotentSubmitter
    ) -> None:
        self._deployment, self._rate_limits = services.deployment, services.rate_limits
        self._store, self._submitter = store, submitter
        self._uploads = Uploads(Path(services.deployment.home, "uploads"))
        self.settings = WebSettings()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/version", self._version),
            web.get("/api/packages/gcs/{name}", self._has_package),
            web.put("/api/packages/gcs/{name}", self._upload),
            web.post("/api/jobs/", self._submit),
            web.get("/api/jobs/", self._list),
            web.get("/api/jobs/{id:[^/]+}", self._describe),
            web.delete("/api/jobs/{id:[^/]+}", self._delete),
            web.post("/api/jobs/{id:[^/]+}/stop", self._stop),
            web.get("/api/jobs/{id:[^/]+}/logs", self._logs),
            web.get("/api/jobs/{id:[^/]+}/logs/tail", self._tail),
        ]

    async def _version(self, request: web.Request) -> web.Response:
        fields = {"version": _API_VERSION, "ray_version": version("ray")}
        return web.json_response(fields | {"ray_commit": "", "session_name": "rota"})

    async def _has_package(self, request: web.Request) -> web.Response:
        if not self._uploads.has(user_of(request).name, name := request.match_info["name"]):
            raise NotFound(f"there is no package {name}")
        return web.Response()

    async def _upload(self, request: web.Request) -> web.Response:
        user, name = user_of(request).name, request.match_info["name"]
        content, size, limit = bytearray(), 0, self.settings.max_upload
        with self._rate_limits.reserve_bytes(user, min(request.content_length or limit, limit)):
            async for chunk in slow_clients.chunks_of(request):
                if (size := size + len(chunk)) <= limit:  # The client reads no error until the end.
                    content += chunk
            if size > limit:
                text = f"the upload has {format_size(size)}, and the limit is {format_size(limit)}"
                raise web.HTTPRequestEntityTooLarge(limit, size, text=f"{text}; use `excludes`")
            async with self._rate_limits.concurrency_limit(user):
                await asyncio.to_thread(self._uploads.add, user, name, bytes(content))
        return web.Response()

    async def _submit(self, request: web.Request) -> web.Response:
        user, most, body = user_of(request), size_limits.HTTP_REQUEST.maximum, bytearray()
        async for chunk in slow_clients.chunks_of(request):
            body += chunk
            if len(body) > most:
                text = size_limits.HTTP_REQUEST.error_message("the request")
                raise web.HTTPRequestEntityTooLarge(most, len(body), text=text)
        given = RaySubmission.read(bytes(body))
        fields, payload = await asyncio.to_thread(self._job_of, given, user.name)
        fields["options"] |= await self._placement(user, given, fields["options"])
        name = given.submission_id or given.job_id or f"raysubmit_{secrets.token_hex(8)}"

        async def send(token: str) -> int:
            answer = await user.ask(requests.Submit, payload, token=token, **fields)
            assert answer.id is not None
            return int(answer.id)

        await self._submitter.send_once(name, user.name, given.without_id(), send)
        return web.json_response({"job_id": name, "submission_id": name})

    def _job_of(self, given: RaySubmission, user: str) -> tuple[dict[str, Any], bytes]:
        """Returns the fields and the payload of the `Submit` request."""
        try:
            runtime_env, attachments = code_archives.attach_archives(
                given.runtime_env or {}, lambda _, place: self._uploads.read(user, place)
            )
        except Invalid as error:
            raise Invalid(f"runtime_env: {error}") from None
        attachments["runtime_env"] = json.dumps(runtime_env).encode()

        environment = login_environment(user, self._deployment)  # A submission has none.
        log = f"{HTTP_JOBS_FOLDER}/{{job}}-{secrets.token_hex(4)}.out"
        fields = {
            "command": ["/bin/sh", "-c", given.entrypoint],
            "cwd": environment["HOME"],
            "environment": environment,
            "umask": 0o077,
            "options": given.options(self.settings.cpus) | {"ray": True, "stdout": log},
            "attachments": {name: len(content) for name, content in attachments.items()},
            "makes_log_folder": True,
        }
        return fields, b"".join(attachments.values())

    async def _placement(
        self, user: HttpUser, given: RaySubmission, options: dict[str, Any]
    ) -> dict[str, Any]:
        selector = given.entrypoint_label_selector or {}
        if not selector and not given.entrypoint_resources:
            return {}
        cluster = Cluster(
            await user.ask(requests.Hosts),
            self._deployment.head,
            (await user.ask(requests.SiteInfo))["types"],
            await asyncio.to_thread(ray_nodes.live_nodes) if ray_nodes.ID_LABEL in selector else [],
        )
        has_gpus = bool(options.get("gpus") or options.get("gpu_memory"))
        return placement(given, cluster, has_gpus=has_gpus)

    async def _list(self, request: web.Request) -> web.Response:
        user = user_of(request)
        await self._submitter.reconcile()
        own = self._store.of_user(user.name)
        return web.json_response(list(map(_details, own, await self._views(user, own))))

    async def _describe(self, request: web.Request) -> web.Response:
        return web.json_response(_details(*await self._named_in(request)))

    async def _stop(self, request: web.Request) -> web.Response:
        _, job = await self._named_in(request)
        return web.json_response({"stopped": await self._cancel(user_of(request), job)})

    async def _delete(self, request: web.Request) -> web.Response:
        """Removes a job only from this API's list. Its accounting records stay."""
        submission, job = await self._named_in(request)
        if job.state not in _FINISHED:
            raise Refused(f"job {submission.id} has not ended, so it cannot be deleted")
        await self._cancel(user_of(request), job)  # A job in error is still queued.
        self._store.forget(submission.id, submission.user)
        if submission.user != (user := user_of(request)).name:
            jobs = [Target(submission.job)]
            await record_action(user.context, "delete_submission", {"id": submission.id}, jobs=jobs)
        return web.json_response({"deleted": True})

    async def _logs(self, request: web.Request) -> web.StreamResponse:
        """The JSON is sent piece by piece, so a log of any size takes little memory."""
        _, job = await self._named_in(request)
        log = _Log(user_of(request), job.id)
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        with suppress(ConnectionError):
            await response.write(b'{"logs": "')
            async for text in log.read_new():
                await response.write(json.dumps(text)[1:-1].encode())
            await response.write_eof(json.dumps(log.closing_note(job))[1:].encode() + b"}")
        return response

    async def _tail(self, request: web.Request) -> web.WebSocketResponse:
        user, (submission, job) = user_of(request), await self._named_in(request)
        socket, log = web.WebSocketResponse(), _Log(user, job.id)
        await socket.prepare(request)
        with suppress(ConnectionError):
            while not socket.closed and self._is_still_valid(user.token):
                (job,) = await self._views(user, [submission])
                async for text in log.read_new():
                    await socket.send_str(text)
                if job.state in _FINISHED:
                    if note := log.closing_note(job):
                        await socket.send_str(note)
                    break
                with suppress(TimeoutError):
                    await socket.receive(_POLL_INTERVAL)  # This notices a client that has gone.
        await socket.close()
        return socket

    def _is_still_valid(self, secret: str) -> bool:
        token = self._store.tokens.find(secret)
        return token is not None and not token.has_expired

    async def _named_in(self, request: web.Request) -> tuple[Submission, JobView]:
        user, name = user_of(request), request.match_info["id"]
        await self._submitter.reconcile()
        if (submission := self._store.find(name, user.name)) is None:
            raise NotFound(f"Job {name} does not exist")
        if not await user.context.visibility.may_see(submission.user):
            raise web.HTTPForbidden(text=f"job {name} is {submission.user}'s")
        return submission, (await self._views(user, [submission]))[0]

    async def _views(self, user: HttpUser, submissions: list[Submission]) -> list[JobView]:
        select = {"ids": [str(each.job) for each in submissions]}
        return await user.ask(requests.ListJobs, select=select) if submissions else []

    async def _cancel(self, user: HttpUser, job: JobView) -> bool:
        token, select = secrets.token_hex(12), {"ids": [job.id]}
        return bool((await user.ask(requests.Cancel, token=token, select=select)).changed)


class _Log:
    def __init__(self, user: HttpUser, job: str) -> None:
        self._user, self._job = user, job
        self._position = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._problem = ""  # why the latest read failed

    async def read_new(self) -> AsyncIterator[str]:
        while True:
            try:
                reply = await self._user.read_log(self._job, "stdout", self._position)
            except RotaError as error:  # The answer has begun, so it is too late for a status.
                self._problem = f"cannot read the log: {error}"
                return
            self._problem = reply.result.problem or ""
            if reply.payload:
                self._position = reply.result.position or 0
                yield self._decoder.decode(reply.payload)
            if len(reply.payload) < LARGEST_EXCERPT:
                return

    def closing_note(self, job: JobView) -> str:
        """Returns a line that says why the log stops short, or "" if it does not."""
        is_early = job.state not in _FINISHED and self._problem.endswith(os.strerror(errno.ENOENT))
        if not self._problem or job.started_at is None or is_early:
            return ""
        return f"\nrota: {self._problem}\n"


def _details(submission: Submission, job: JobView) -> dict[str, Any]:
    given = RaySubmission.read(submission.body)
    return {
        "type": "SUBMISSION",
        "job_id": job.id,
        "submission_id": submission.id,
        "status": _STATUSES.get(job.state, "PENDING"),
        "entrypoint": given.entrypoint,
        "message": f"rota job {job.id}: {job.state}" + (f": {job.message}" if job.message else ""),
        "start_time": round(1000 * (job.started_at or job.submitted_at)),
        "end_time": job.ended_at and round(1000 * job.ended_at),
        "metadata": given.metadata or {},
        "runtime_env": given.runtime_env or {},
        "driver_exit_code": job.exit_code,
    }
