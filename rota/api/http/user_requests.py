"""Sends requests on behalf of the user who made an HTTP request."""

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from aiohttp import web

from rota.api import dispatch
from rota.api.context import Context
from rota.api.http.authentication import Login
from rota.protocol import replies
from rota.protocol.requests import Output, Request

USER_KEY = "rota.user"  # An aiohttp request has its `HttpUser` under this key.

Reply = TypeVar("Reply")


class HttpUser(NamedTuple):
    """The user of an HTTP request, whose token or login has been checked."""

    context: Context
    login: Login

    @property
    def token(self) -> str:
        """The secret that the caller has sent: a token's, or the key in a browser's cookie."""
        return self.login.secret

    @property
    def name(self) -> str:
        return self.context.caller.user

    async def ask(
        self, kind: type[Request[Reply]], /, payload: bytes = b"", **fields: Any
    ) -> Reply:
        """Serves a request with the same checks, rights and limits as on the Unix socket."""
        return await dispatch.serve(kind.read(fields), replace(self.context, payload=payload))

    async def read_log(self, job: str, stream: str, at: int) -> replies.WithPayload[replies.Output]:
        return await self.ask(Output, id=job, stream=stream, position=at, since=0.0)


def user_of(request: web.Request) -> HttpUser:
    user: HttpUser = request[USER_KEY]
    return user
