"""Describes the table of requests in OpenAPI 3.1, from the types that check and answer them."""

import inspect
from itertools import chain
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
from pydantic.json_schema import models_json_schema

from rota import __version__
from rota.protocol import http_api
from rota.protocol.replies import WithPayload
from rota.protocol.requests import REQUESTS, Access, Request

Schema = dict[str, Any]

_REPLY_SCHEMAS = "#/components/schemas/{name}"
_REQUEST_SCHEMAS = "#/components/schemas/request.{model}"  # Some have the name of a reply.
_ABOUT = f"""\
Each request is a POST whose body is a JSON object. A request that changes something has a field \
`token`, for which you choose any new text. If you send it again with the same `token` within a \
day, you get the same answer, and nothing changes a second time. Raw bytes, such as a script, \
follow the JSON in the body, and the header `{http_api.PAYLOAD_SIZE}` gives their number."""
_WHO = {
    Access.USER: "Any user may send it, but may change only what they have the right to.",
    Access.JOB_OWNER: "Only the job's owner or an operator may send it.",
    Access.JOB_ACCOUNT: "Only the account that the job runs as may send it.",
    Access.OPERATOR: "Only an operator may send it.",
    Access.CLUSTER_OWNER: "Only the user who started the cluster may send it.",
}
_ERRORS = {
    400: "The request is malformed.",
    401: "There is no token.",
    403: "The token is not valid, or the cluster refuses the request. Nothing has changed.",
    404: "There is no such job, task or channel.",
    408: "The body arrives too slowly.",
    409: "The same request can succeed once other work has ended.",
    413: "The body is too large.",
    429: "The user sends too many requests. Send it again after `Retry-After` seconds.",
    503: "A part of the cluster does not answer. It is safe to send the request again.",
}
_PAYLOAD_SIZE = {
    "description": "The number of raw bytes that follow the JSON in the body.",
    "schema": {"type": "integer", "minimum": 0},
}


def document() -> Schema:
    kinds = list(REQUESTS.values())
    fields, definitions = models_json_schema(
        [(kind, "validation") for kind in kinds], ref_template=_REQUEST_SCHEMAS
    )
    result_types = list(dict.fromkeys(chain.from_iterable(map(_result_types, kinds))))
    results, schemas = msgspec.json.schema_components(result_types, ref_template=_REPLY_SCHEMAS)
    schemas |= {f"request.{name}": schema for name, schema in definitions["$defs"].items()}

    def result_of(kind: type[Request[Any]]) -> Schema:
        choices = [results[result_types.index(each)] for each in _result_types(kind)]
        return choices[0] if len(choices) == 1 else {"anyOf": choices}

    error = _object(error={"type": "string"}, message={"type": "string"})
    return {
        "openapi": "3.1.0",
        "info": {"title": "rota", "version": __version__, "description": _ABOUT},
        "security": [{"token": []}],
        "paths": {
            f"{http_api.PREFIX}/{kind.op}": {
                "post": _operation(kind, fields[kind, "validation"], result_of(kind))
            }
            for kind in kinds
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {
                str(status): {"description": text, "content": _json(error)}
                for status, text in _ERRORS.items()
            },
        },
    }


def _result_types(kind: type[Request[Any]]) -> tuple[Any, ...]:
    """Returns the members of a union one by one, since msgspec describes few unions."""
    reply = kind.reply_type()
    result = get_args(reply)[0] if get_origin(reply) is WithPayload else reply
    return get_args(result) if get_origin(result) in (Union, UnionType) else (result,)


def _operation(kind: type[Request[Any]], fields: Schema, result: Schema) -> Schema:
    summary, _, details = inspect.cleandoc(kind.__doc__ or "").partition("\n")
    reply: Schema = {"description": "The result.", "content": _json(_object(result=result))}
    if get_origin(kind.reply_type()) is WithPayload:
        reply["headers"] = {http_api.PAYLOAD_SIZE: _PAYLOAD_SIZE}
        reply["content"]["application/octet-stream"] = {}
    errors = {str(status): {"$ref": f"#/components/responses/{status}"} for status in _ERRORS}
    operation: Schema = {
        "operationId": kind.op,
        "summary": summary,
        "description": f"{details} {_WHO[kind.access]}".strip(),
        "requestBody": {"content": _json(fields)},
        "responses": {"200": reply, **errors},
    }
    if kind.takes_payload:
        operation["parameters"] = [{"name": http_api.PAYLOAD_SIZE, "in": "header", **_PAYLOAD_SIZE}]
        operation["requestBody"]["content"]["application/octet-stream"] = {}
    return operation


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
