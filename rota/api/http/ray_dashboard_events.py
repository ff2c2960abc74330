"""Shows on Ray's dashboard what rota runs on each host, and the address of rota's own page.

It shows only what `rota jobs` shows to every user: ids, names, users, states and CPUs.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from rota.api.queries.dashboard import DashboardQueries
from rota.capacity.post_dashboard_events import DashboardEvent, post_events
from rota.model.units import Seconds, plural
from rota.store.queries import host_timeline
from rota.store.queries.host_timeline import HostJob

_UPDATE_EVERY: Seconds = 5.0
_REPEAT_EVERY: Seconds = 60.0  # Otherwise Ray's own events push the unchanged ones off the page.
_MOST_JOBS, _LONGEST_NAME = 50, 60

log = logging.getLogger(__name__)


class RayDashboard:
    def __init__(
        self, dashboard: DashboardQueries, head: str, web_url: Callable[[], str | None]
    ) -> None:
        self._dashboard, self._head, self._web_url = dashboard, head, web_url
        self._hosts: set[str] = set()  # all that have had an event
        self._posted: dict[str, str] = {}  # messages, by the id of their event
        self._repeat_at = 0.0

    async def run(self) -> None:
        while True:
            try:
                await self._update()
            except Exception:  # A failure here is no reason to restart the gateway.
                log.exception("cannot update Ray's dashboard")
            await asyncio.sleep(_UPDATE_EVERY)

    async def _update(self) -> None:
        if time.monotonic() >= self._repeat_at:
            self._posted, self._repeat_at = {}, time.monotonic() + _REPEAT_EVERY
        summary, *hosts = await self._events()
        changed = [each for each in hosts if self._posted.get(each.id) != each.message]
        is_due = changed or self._posted.get(summary.id) != summary.message
        if is_due and await post_events([summary, *changed]):
            self._posted |= {each.id: each.message for each in (summary, *changed)}

    async def _events(self) -> list[DashboardEvent]:
        """Returns a summary and an event for each host, timed so that idle hosts come last."""
        summary = await self._dashboard.summary()
        running = await self._dashboard.cached_read(host_timeline.jobs_by_host)
        self._hosts.update(running, (host["name"] for host in (summary.hosts if summary else ())))
        now, url = time.time(), self._web_url()

        lines = [f"rota has jobs on {len(running)} of {plural(len(self._hosts), 'host')}."]
        if summary is None:
            lines.append("Its scheduler is down, and this is what it last stored.")
        if url is None:
            lines.append("Its web server is not up; `rota status` says why.")
        else:
            lines.append(f"Its own page is {url}/ (`rota web` prints a link that logs in).")
        events = [DashboardEvent("rota", now, self._head, "\n".join(lines))]
        for host in sorted(self._hosts):
            jobs = running.get(host, [])
            at = now - (1 if jobs else 2)
            events.append(DashboardEvent(f"rota-{host}", at, host, _describe(host, jobs, url)))
        return events


def _describe(host: str, jobs: list[HostJob], url: str | None) -> str:
    if not jobs:
        return f"rota runs nothing on {host}."
    lines = [f"rota runs {plural(sum(job.tasks for job in jobs), 'task')} on {host}:"]
    for job in jobs[:_MOST_JOBS]:
        name = "".join(each if each.isprintable() else "\ufffd" for each in job.name)
        if len(name) > _LONGEST_NAME:
            name = name[:_LONGEST_NAME] + "..."
        size = f"{plural(job.tasks, 'task')} {job.state} on {plural(job.cpus, 'CPU')}"
        link = f", {url}/jobs/{job.id}" if url else ""
        lines.append(f"job {job.id} {name} ({job.user}): {size}{link}")
    if len(jobs) > _MOST_JOBS:
        more = plural(len(jobs) - _MOST_JOBS, "more job")
        lines.append(f"There are {more}; `rota jobs --state running` lists all.")
    return "\n".join(lines)
