"""Hides the private parts of other users' jobs.

Everybody may see what decides the order of jobs. Only a job's owner and the operators may see its
command, paths, parameters and processes, and the messages that could quote those.
"""

from rota.api.actor_interfaces import Actors
from rota.model.errors import Refused
from rota.model.messages.host_reports import SETUP_FAILED
from rota.model.users import Caller
from rota.model.views.accounting import DetailedHistoryRow, HistoryRow
from rota.model.views.attempt_listing import JobWithAttempts
from rota.model.views.events import AuditEvent, Event
from rota.model.views.job_details import EndedAttempt, JobDetails
from rota.model.views.listings import JobView, TaskRow
from rota.model.views.per_task_listing import JobWithTasks
from rota.protocol.deployment import Deployment

_WITHOUT_PATHS = {  # what other users get in place of the message, by reason
    SETUP_FAILED: "it could not be set up",
    "host_fault": "its host could not start it",
    "cannot_start": "it could not be started",
    "ray_failed": "its Ray failed",
    "jvm_failed": "the JVM could not start it",
    "java_exception": "it did not catch an exception",
    "transfer_failed": "its inputs did not arrive",
    "undelivered": "its outputs did not arrive",
    "missing_output": "an output is missing",
    "upload_failed": "an output did not reach its URL",
}


class Visibility:
    """Serves one request. It asks the scheduler for the caller's rights only if they matter."""

    def __init__(self, caller: Caller, actors: Actors) -> None:
        self._caller, self._actors = caller, actors
        self._rights: tuple[bool, bool] | None = (True, True) if caller.started_cluster else None

    async def _ask(self) -> tuple[bool, bool]:
        """Returns whether the caller is an operator, and whether they are a trusted user."""
        self._rights = self._rights or await self._actors.scheduler().rights(self._caller)
        return self._rights

    async def is_operator(self) -> bool:
        return (await self._ask())[0]

    async def require_served(self, deployment: Deployment) -> None:
        if not deployment.runs_as_submitters and not any(await self._ask()):
            raise Refused(
                f"this cluster runs all jobs as {deployment.starter}, so it serves only those in "
                f"its access.trusted_users, and {self._caller.user} is not one"
            )

    async def may_see(self, owner: str) -> bool:
        return owner == self._caller.user or await self.is_operator()

    async def require_owner(self, job: object, owner: str) -> None:
        if not await self.may_see(owner):
            raise Refused(f"job {job} is {owner}'s, and {self._caller.user} is not an operator")

    async def redact_details(self, job: JobDetails) -> JobDetails:
        if not await self.may_see(job.user):
            job.cwd = job.stdout = job.stderr = job.snapshot = job.kept_files = None
            job.command, job.families, job.table_columns, job.notify = [], [], [], []
            job.kinds, job.sweep, job.parameters = {}, {}, {}
            _redact_message(job)
            for attempt in job.history or ():
                _redact_message(attempt)
        return job

    async def redact_tasks(self, owner: str, rows: list[TaskRow]) -> list[TaskRow]:
        if not await self.may_see(owner):
            for row in rows:
                row.parameters = {}
                _redact_message(row)
        return rows

    async def redact_jobs(
        self, jobs: list[JobView], is_scheduler_down: bool = False
    ) -> list[JobView]:
        """While the scheduler is down, nobody counts as an operator."""
        for job in jobs:
            is_private = job.reason in _WITHOUT_PATHS and job.user != self._caller.user
            if is_private and (is_scheduler_down or not await self.is_operator()):
                _redact_message(job)
        return jobs

    async def redact_history(self, rows: list[HistoryRow]) -> list[HistoryRow]:
        for row in rows:
            if not await self.may_see(row.user):
                if isinstance(row, DetailedHistoryRow):
                    row.origin = None
                if row.message:
                    _redact_message(row)
        return rows

    async def redact_events(self, events: list[Event]) -> None:
        """An audit record's details are for the operators, its author and its jobs' owners."""
        for record in (event for event in events if isinstance(event, AuditEvent)):
            if self._caller.user not in record.owners and not await self.may_see(record.by):
                record.details = {}

    async def redact_launches(self, jobs: list[JobWithAttempts]) -> None:
        for job in jobs:
            if job.launch is not None and not await self.may_see(job.user):
                job.launch = None

    async def redact_jobs_with_tasks(self, jobs: list[JobWithTasks]) -> list[JobWithTasks]:
        for job in jobs:
            is_detailed = "origin" in job
            if is_detailed and not await self.may_see(job["user"]):
                job |= {"origin": None, "command": [""], "cwd": ""}
                if job["message"]:
                    job["message"] = _WITHOUT_PATHS[SETUP_FAILED]
        return jobs


def _redact_message(row: JobView | TaskRow | EndedAttempt | HistoryRow) -> None:
    if row.reason in _WITHOUT_PATHS:
        row.message = _WITHOUT_PATHS[row.reason]
