"""Serves `rota events` from the store, one page at a time."""

import asyncio
import time

from rota.model.units import Seconds
from rota.protocol.replies import EventPage
from rota.store.event_log import GAP
from rota.store.writer import Store

_POLL_INTERVAL: Seconds = 0.1
_MAX_POLL: Seconds = 20.0


async def next_page(store: Store, place: int | None, follow: bool, audit_only: bool) -> EventPage:
    """Returns the events after `place`. A follower who has seen all waits for a batch."""
    read = store.audit_records_after if audit_only else store.events_after
    if place is None and follow:
        return {"events": [], "place": store.latest_event}
    if place is None:  # Start from the oldest that are kept.
        events, place = read(0)
        return {"events": events[1:] if events[:1] == [GAP] else events, "place": place}
    if place > store.latest_event:  # The caller was following another store.
        return {"events": [GAP], "place": store.latest_event}

    give_up_at = time.monotonic() + _MAX_POLL
    events, place = read(place)
    while follow and not events and time.monotonic() < give_up_at:
        await asyncio.sleep(_POLL_INTERVAL)
        events, place = read(place)
    return {"events": events, "place": place}
