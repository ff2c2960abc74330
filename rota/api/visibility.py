"""What a caller may see of other people's jobs: what decides the order, but not what runs."""

from typing import Any

from rota.api.actor_interfaces import Actors
from rota.model.errors import Refused
from rota.model.messages.host_reports import SETUP_FAILED
from rota.model.users import Caller
from rota.model.views.listings import JobView
from rota.protocol.deployment import Deployment

Fields = dict[str, Any]

_NOT_SHOWN: Fields = {
    "command": [],
    "cwd": None,
    "stdout": None,
    "stderr": None,
    "families": [],
    "kinds": {},
    "snapshot": None,
    "kept_files": None,
    "sweep": {},
    "parameters": {},
}
_NOT_LISTED = {"origin": None, "command": [""], "cwd": ""}
_WITHOUT_PATHS = {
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
    """For one request. The scheduler is asked about the caller only if that matters."""

    def __init__(self, caller: Caller, actors: Actors) -> None:
        self._caller, self._actors = caller, actors
        self._rights: tuple[bool, bool] | None = (True, True) if caller.started_cluster else None

    async def _ask(self) -> tuple[bool, bool]:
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

    async def shown(self, job: Fields) -> Fields:
        if await self.may_see(job["user"]):
            return job
        for each in (job, *job.get("history", ())):
            each["message"] = _WITHOUT_PATHS.get(each["reason"], each["message"])
        return job | _NOT_SHOWN

    async def of_tasks(self, owner: str, rows: list[Fields]) -> list[Fields]:
        for row in () if await self.may_see(owner) else rows:
            row |= {"parameters": {}, "message": _WITHOUT_PATHS.get(row["reason"], row["message"])}
        return rows

    async def viewed(self, jobs: list[JobView]) -> list[JobView]:
        for job in jobs:
            if job.reason in _WITHOUT_PATHS and not await self.may_see(job.user):
                job.message = _WITHOUT_PATHS[job.reason]
        return jobs

    def viewed_by_owners(self, jobs: list[JobView]) -> list[JobView]:
        """For when the scheduler cannot say who is an operator."""
        for job in jobs:
            if job.reason in _WITHOUT_PATHS and job.user != self._caller.user:
                job.message = _WITHOUT_PATHS[job.reason]
        return jobs

    async def listed(self, rows: list[Fields]) -> list[Fields]:
        """Accounting records, or jobs as Grid Engine's commands ask for them."""
        for row in rows:
            if ("origin" in row or "message" in row) and not await self.may_see(row["user"]):
                row |= {key: value for key, value in _NOT_LISTED.items() if key in row}
                if row.get("message"):
                    reason = row.get("reason", SETUP_FAILED)
                    row["message"] = _WITHOUT_PATHS.get(reason, row["message"])
        return rows
