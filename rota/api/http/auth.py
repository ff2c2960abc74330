"""Who made an HTTP request."""

from typing import NamedTuple

from aiohttp import web

from rota.api.visibility import Discretion
from rota.model.users import Caller

VISIT = "rota.visit"


class Visit(NamedTuple):
    caller: Caller
    discretion: Discretion
    token: str


def visit_of(request: web.Request) -> Visit:
    visit: Visit = request[VISIT]
    return visit
