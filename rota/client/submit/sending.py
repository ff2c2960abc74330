"""Sends submissions to the cluster, and tracks which it has accepted, even after an interrupt."""

from __future__ import annotations

import os

from rota.client.job import Job
from rota.client.submit.inherited import takes_folder_along
from rota.model.errors import Invalid, Refused, RotaError, Unreachable
from rota.protocol import framing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from rota.client.job import ClusterHandle
    from rota.client.record import Fields
    from rota.client.submit.submission import Submission
    from rota.protocol.connection import GatewayClient

_BATCH_BYTES = 200 << 10  # The gateway is slower to read a request of over 256K.


def send_one(cluster: ClusterHandle, submission: Submission) -> tuple[Job, list[str]]:
    """Returns the job and its notes. After Ctrl-C, the error's `submitted` has any job made."""
    (submission,) = _uploaded(cluster.gateway, [submission])
    sender, snapshot = _Sender(cluster, retry_after=KeyboardInterrupt), submission.snapshot
    try:
        if snapshot is None:
            sender.request("submit", [submission], submission.fields)
        else:
            with snapshot.created():
                sender.request("submit", [submission], submission.fields)
            snapshot.register(cluster.gateway, sender.jobs[0].id)
            sender.notes.append(f"the job runs in {snapshot.path}, and what it writes stays there")
    except KeyboardInterrupt as interrupt:
        if sender.jobs:
            interrupt.submitted = sender.jobs  # type: ignore[attr-defined]
            interrupt.add_note(f"rota has taken the job, as job {sender.jobs[0].id}")
        elif sender.in_doubt:
            interrupt.add_note("the cluster does not answer, and may have taken the job")
        raise
    return sender.jobs[0], sender.notes


def send_many(cluster: ClusterHandle, submissions: Iterable[Submission]) -> list[Job]:
    """Sends the jobs in order, up to the first that fails. Each batch costs only one commit."""
    sender = _Sender(cluster, retry_after=BaseException)
    try:
        try:
            for batch in _batches(_uploaded(cluster.gateway, submissions)):
                sender.send_batch(batch)
        finally:
            warn(dict.fromkeys(sender.notes), stacklevel=4)
        return sender.jobs
    except BaseException as error:
        jobs, in_doubt = sender.jobs, sender.in_doubt
        if isinstance(error, Invalid | Refused):
            error.args = (f"commands[{len(jobs)}]: {error}",)
        error.submitted, error.in_doubt = jobs, in_doubt  # type: ignore[attr-defined]
        error.add_note(f"rota has taken {len(jobs)} of the jobs; see this error's `submitted`")
        if in_doubt:
            error.add_note(f"it did not answer for the next {in_doubt}, but may have accepted them")
        raise


def dry_run(gateway: GatewayClient, submission: Submission) -> Fields:
    fields = for_cluster(gateway, submission.fields, submission.notes, is_dry_run=True)
    answer = gateway.change("dry_run", submission.payload, **fields)
    return dict(answer, notes=submission.notes + answer["notes"])


def for_cluster(
    gateway: GatewayClient, fields: Fields, notes: list[str], *, is_dry_run: bool = False
) -> Fields:
    """Returns a job's fields as they are sent. For a remote cluster, it uploads the folder."""
    if not takes_folder_along(fields["cwd"], is_remote=gateway.is_remote):
        return fields
    from rota.client.remote.submit import RemoteSubmitter

    return RemoteSubmitter(gateway, is_dry_run=is_dry_run).adapt(fields, notes)


def _uploaded(gateway: GatewayClient, submissions: Iterable[Submission]) -> Iterator[Submission]:
    """A submission that is sent again, as an executor's workers are, keeps its snapshot."""
    submitter = None
    for job in submissions:
        if job.remote_fields is None and takes_folder_along(job.cwd, is_remote=gateway.is_remote):
            from rota.client.remote.submit import RemoteSubmitter

            submitter = submitter or RemoteSubmitter(gateway)
            job.remote_fields = submitter.adapt(job.fields, job.notes)
        yield job


def warn(notes: Iterable[str], stacklevel: int) -> None:
    for note in notes:
        import warnings

        warnings.warn(note, stacklevel=stacklevel)


class _Sender:
    def __init__(self, cluster: ClusterHandle, retry_after: type[BaseException]) -> None:
        self._cluster, self._retry_after = cluster, retry_after
        self.jobs: list[Job] = []  # those that the cluster has accepted
        self.notes: list[str] = []
        self.in_doubt = 0  # the number of further jobs that were sent and got no answer

    def send_batch(self, batch: list[Submission]) -> None:
        jobs = [{"op": "submit", "token": str(at), **job.fields} for at, job in enumerate(batch)]
        sizes = [len(job.payload) for job in batch]
        try:
            refusal = self.request("submit_many", batch, {"jobs": jobs, "sizes": sizes})["refusal"]
        except Invalid:  # The gateway has accepted none of them, and does not say which is wrong.
            if len(batch) == 1:
                raise
            for submission in batch:
                self.send_batch([submission])
            return
        if refusal:
            raise framing.decode_error(refusal["error"], refusal["message"])

    def request(self, op: str, batch: list[Submission], fields: dict[str, Any]) -> Any:
        """Repeats an interrupted request. Its token gets the same answer, and no second job."""
        token, before = os.urandom(12).hex(), len(self.jobs)
        payload = b"".join(job.payload for job in batch)

        def attempt(gateway: GatewayClient) -> Any:
            try:
                reply = gateway.change(op, payload, token=token, **fields)
            except (Invalid, Refused):
                self.in_doubt = 0
                raise
            answers = reply["taken"] if op == "submit_many" else [reply]
            self.jobs[before:] = [Job(self._cluster, answer["id"]) for answer in answers]
            self.in_doubt = 0
            for job, answer in zip(batch, answers, strict=False):
                self.notes += job.notes + answer["notes"]
            return reply

        try:
            self.in_doubt = len(batch)
            return attempt(self._cluster.gateway)
        except self._retry_after as error:
            if self.in_doubt and not isinstance(error, Unreachable):
                try:  # noqa: SIM105  (`contextlib` is slow to import)
                    attempt(self._cluster.gateway.without_retries())
                except RotaError:
                    pass
            raise


def _batches(submissions: Iterable[Submission]) -> Iterator[list[Submission]]:
    """If a submission cannot be built, those before it are yielded before its error is raised."""
    batch: list[Submission] = []
    batch_size, failure = 0, None
    try:
        for submission in submissions:
            if submission.snapshot is not None:
                raise Invalid("--snapshot would copy the folder for each; submit them one by one")
            size = len(framing.encode(submission.fields)) + len(submission.payload)
            if batch and (batch_size + size > _BATCH_BYTES or len(batch) == framing.MOST_JOBS):
                yield batch
                batch, batch_size = [], 0
            batch.append(submission)
            batch_size += size
    except Exception as error:
        failure = error
    if batch:
        yield batch
    if failure is not None:
        raise failure
