"""Posts to the list of events on the first page of Ray's dashboard.

This uses the route by which Ray's own agents report events, which is private. An event replaces
an earlier one with the same id, so the list can show a present state without growing.
"""

import asyncio
import json
import os
from typing import NamedTuple

from aiohttp import ClientError, ClientSession, ClientTimeout

from rota.capacity import private_ray_api
from rota.model.units import Moment

_TIMEOUT = ClientTimeout(10)
_EVENTS_PER_REQUEST = 50


class DashboardEvent(NamedTuple):
    id: str
    at: Moment  # The dashboard lists the latest first.
    host: str
    message: str


async def post_events(events: list[DashboardEvent]) -> bool:
    """Returns whether the dashboard accepted the events. A Ray may have no dashboard."""
    address = await asyncio.to_thread(private_ray_api.dashboard_address)
    if not address:
        return False
    url = address if "://" in address else f"http://{address}"
    headers = private_ray_api.token_headers()
    try:
        async with ClientSession(headers=headers, timeout=_TIMEOUT) as session:
            for start in range(0, len(events), _EVENTS_PER_REQUEST):
                lines = list(map(_line, events[start : start + _EVENTS_PER_REQUEST]))
                async with session.post(f"{url}/report_events", json=lines) as response:
                    response.raise_for_status()
    except (ClientError, TimeoutError):
        return False
    return True


def _line(event: DashboardEvent) -> str:
    return json.dumps(
        {
            "event_id": event.id,
            "timestamp": int(event.at),
            # Ray would turn a backslash and an n or r into a line break.
            "message": event.message.replace("\\", "\N{SMALL REVERSE SOLIDUS}"),
            "severity": "INFO",
            "label": "rota",
            "source_type": "JOBS",
            "source_hostname": event.host,
            "source_pid": os.getpid(),
            "custom_fields": {},
        }
    )
