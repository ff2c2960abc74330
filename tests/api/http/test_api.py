import http.client
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import jsonschema
import pytest

import rota
from rota.model import size_limits
from rota.protocol.requests import REQUESTS
from tests.support.waiting import gated, open_gate, until


class Api:
    """A program that knows only the documented form of a request."""

    def __init__(self, cluster):
        parts = urlsplit(cluster.api.status()["web_url"])
        self.address, self.token = (parts.hostname, parts.port), cluster.api.token()

    def send(self, op, body=b"{}", method="POST", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        body = json.dumps(body) if isinstance(body, dict) else body
        with closing(http.client.HTTPConnection(*self.address)) as connection:
            headers = {"Authorization": f"Bearer {self.token}"} | headers
            connection.request(method, f"/api/v1/{op}", body, headers)
            response = connection.getresponse()
            content = response.read()
        end = len(content) - int(response.headers.get("Rota-Payload-Size", 0))
        return response.status, json.loads(content[:end])

    def start(self, text):
        connection = socket.create_connection(self.address)
        connection.sendall(text.format(token=f"Authorization: Bearer {self.token}").encode())
        return connection


@pytest.fixture
def api(cluster):
    return Api(cluster)


def job_fields(*command, **fields):
    common = {"token": os.urandom(8).hex(), "cwd": os.getcwd(), "umask": 0o22, "remote": {}}
    return common | {"command": list(command), "environment": {}, "options": {}} | fields


def test_every_request_is_served_and_described(api):
    document = api.send("openapi.json", None, "GET")[1]
    assert document["paths"].keys() == {f"/api/v1/{op}" for op in REQUESTS}
    for op in REQUESTS:
        assert document["paths"][f"/api/v1/{op}"]["post"]["summary"]
        status, answer = api.send(op, {"no_such_field": 1})
        assert (status, answer["error"]) == (400, "Invalid")


def test_requests_and_replies_fit_their_schemas(api, cluster):
    document = api.send("openapi.json", None, "GET")[1]

    def check(op, fields):
        operation = document["paths"][f"/api/v1/{op}"]["post"]
        status, answer = api.send(op, fields)
        assert status == 200, answer
        for part, value in (
            (operation["requestBody"], fields),
            (operation["responses"]["200"], answer),
        ):
            schema = part["content"]["application/json"]["schema"]
            jsonschema.validate(value, schema | {"components": document["components"]})
        return answer["result"]

    job = check("submit", job_fields("echo", "hi", options={"memory": "100M", "array": "1-2"}))[
        "id"
    ]
    check("wait", {"ids": [job], "timeout": 60})
    for op in ("show", "why", "task_rows", "started"):
        check(op, {"id": job})
    for by in ("job", "user"):
        check("efficiency", {"select": {"ids": [job]}, "by": by})
    check("jobs", {"select": {"ids": [job]}})
    check("usage", {"by": ["user"]})
    check("history", {"since": 0, "after": 0, "job": job})
    check("events", {"place": None, "follow": False})
    check("output", {"id": f"{job}.1", "stream": "stdout", "position": 0, "since": 0})
    without_fields = [
        op for op, kind in REQUESTS.items() if not kind.model_json_schema().get("required")
    ]
    assert len(without_fields) > 15
    for op in without_fields:
        check(op, {})


def test_a_change_that_is_sent_again_happens_once(api, cluster):
    script = b"echo from the payload\n"
    fields = job_fields("job.sh", interpreter=["/bin/sh"], options={"hold": True})
    body = json.dumps(fields).encode() + script
    first, second = (api.send("submit", body, Rota_Payload_Size=len(script)) for _ in range(2))
    assert first == second
    (job,) = cluster.api.jobs()

    # The same token on another request is another change.
    release = {"token": fields["token"], "select": {"ids": [job.id]}}
    assert api.send("release", release)[1]["result"]["changed"] == {job.id: 1}
    job.wait()
    assert job.logs() == "from the payload\n"


@pytest.mark.parametrize(
    ("op", "body", "headers", "status", "problem"),
    [
        ("hosts", b"", {"Authorization": ""}, 401, "this needs a token"),
        ("hosts", b"", {"Authorization": "Bearer wr\xf6ng"}, 403, "unknown or revoked"),
        ("openapi.json", b"", {"Authorization": ""}, 401, "this needs a token"),
        ("nothing", b"", {}, 404, "openapi.json lists them"),
        ("show", b'{"id": "999999"}', {}, 404, "there is no job 999999"),
        ("show", b"[" * 100_000, {}, 400, "must be a JSON object"),
        ("show", b"\xff", {}, 400, "must be a JSON object"),
        ("show", b"{}", {}, 400, "id: Field required"),
        ("submit", None, {"Content_Length": 17 << 20}, 413, "over the limit of 16M"),
        ("submit", None, {"Content_Length": 2**31, "Rota_Payload_Size": 2**31}, 413, "of 1G"),
        ("submit", b"{}", {"Rota_Payload_Size": "-1"}, 400, "Rota-Payload-Size"),
        ("hosts", b"{}x", {"Rota_Payload_Size": 1}, 400, "takes no payload"),
        ("hosts", iter([b"{}"]), {}, 411, "needs a Content-Length"),
        ("hosts", b"{}", {"Content_Encoding": "identity"}, 415, "must not be compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_the_cause(api, op, body, headers, status, problem):
    found, answer = api.send(op, body, **headers)
    assert (found, problem in answer["message"]) == (status, True), answer


def test_a_browsers_cookie_does_not_open_the_api(api, cluster):
    cookie = f"rota-{api.address[1]}={cluster.api.gateway.query('token')['key']}"
    assert api.send("hosts", Authorization="", Cookie=cookie)[0] == 401


@pytest.mark.slow
def test_a_flood_is_refused_while_clients_and_jobs_go_on(api, cluster):
    job = cluster.api.submit(gated("job"))
    request = "POST /api/v1/nothing HTTP/1.1\r\nHost: x\r\n{token}\r\n\r\n"

    def flood(_):
        with api.start(request * 50 + request.replace("Host", "Connection: close\r\nHost")) as sent:
            return sent.makefile("rb").read()

    def refusals():
        with ThreadPoolExecutor(16) as pool:
            return [each for each in pool.map(flood, range(32)) if b" 429 " in each]

    refusal = until(refusals)[0]
    assert b"Retry-After: 1" in refusal
    assert str(size_limits.HTTP_RATE).encode() in refusal
    remote = rota.connect("http://{}:{}".format(*api.address), token=api.token)
    assert remote.job(job.id).state == "running"
    open_gate("job")
    assert job.wait().state == "succeeded"
    until(lambda: all(api.send("whoami")[0] == 200 for _ in range(100)))  # for the next test


@pytest.mark.slow
def test_slow_clients_are_told_so_and_hold_up_nobody(api):
    stalled = [
        api.start(""),
        api.start("POST /api/v1/hosts HTTP/1.1\r\n"),
        api.start(
            "POST /api/v1/hosts HTTP/1.1\r\nHost: x\r\n{token}\r\nContent-Length: 9\r\n\r\n{{"
        ),
        api.start("POST /api/jobs/ HTTP/1.1\r\nHost: x\r\n{token}\r\nContent-Length: 9\r\n\r\n{{"),
    ]
    assert api.send("hosts")[0] == 200
    for connection in stalled:
        with connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 408 ")


def test_tokens_have_names_and_can_expire_and_be_revoked(api, cluster):
    def status_with(token):
        return api.send("whoami", Authorization=f"Bearer {token}")[0]

    for_ci = cluster.rota("token", "--name", "ci", "--expires", "1h").stdout.strip()
    assert cluster.api.token("ci") == cluster.api.token("ci", "1h") == for_ci != api.token
    assert (
        "expires at another time"
        in cluster.rota("token", "--name=ci", "--expires=2h", status=1).stderr
    )
    brief = cluster.api.token(expires=0.2)
    until(lambda: status_with(brief) == 403)
    assert (
        "the token expired at" in api.send("hosts", Authorization=f"Bearer {brief}")[1]["message"]
    )
    listed = cluster.json("token", "--list")
    assert [(each["name"], bool(each["expires_at"])) for each in listed] == [
        ("default", False),
        ("ci", True),
    ]

    as_ci = rota.connect("http://{}:{}".format(*api.address), token=for_ci)
    assert as_ci.token() == for_ci
    with pytest.raises(rota.Refused, match="a token that expires cannot give another"):
        as_ci.token("default")
    cluster.rota("token", "--revoke", "--name", "ci")
    assert (status_with(for_ci), status_with(api.token)) == (403, 200)
    other = cluster.api.token("other")
    cluster.rota("token", "--revoke")
    assert (status_with(other), status_with(api.token)) == (403, 403)


def test_the_site_can_limit_the_life_of_every_token(api, cluster, configure):
    configure("web: {token_lifetime: 0.5s}")
    until(lambda: api.send("whoami")[0] == 403)
    assert cluster.api.token() != api.token


def test_rota_keeps_the_certificate_that_it_has_made(cluster, configure):
    configure("web: {https: true}")
    token, certificate = cluster.api.token(), Path(cluster.home.web_certificate).read_text()
    configure("web: {}")
    assert cluster.api.status()["web_url"].startswith("http://")
    configure("web: {https: true}")
    assert Path(cluster.home.web_certificate).read_text() == certificate
    assert rota.connect(cluster.api.status()["web_url"], token=token).hosts()
