"""Handles the requests about advance reservations."""

from rota.api.context import Context
from rota.model.errors import Invalid
from rota.model.jobs.job import JobSpec, with_changes
from rota.model.messages.events import CancelReservations, CreateReservation
from rota.model.views.cluster import ReservationView
from rota.protocol import replies, requests
from rota.protocol.options.job_fields import changes_for
from rota.state.explain import listings


@requests.Reservations.handler
async def reservations(request: requests.Reservations, context: Context) -> list[ReservationView]:
    return await context.scheduler.query(listings.reservations)


@requests.Reserve.handler
async def reserve(request: requests.Reserve, context: Context) -> replies.Change:
    if request.options.get("time") is None:
        raise Invalid("say how long the reservation lasts, with --time")
    spec = with_changes(JobSpec(context.caller.user, "", b""), changes_for(request.options))
    users, excluded = tuple(request.users), tuple(request.excluded_users)
    command = CreateReservation(context.caller, spec, users, excluded)
    return await context.apply(request.token, command)


@requests.CancelReservations.handler
async def cancel(request: requests.CancelReservations, context: Context) -> replies.Change:
    return await context.apply(request.token, CancelReservations(context.caller, request.ids))
