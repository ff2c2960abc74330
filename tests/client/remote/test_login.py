import json
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import rota
from rota.node import self_signed_certificates
from tests.support.programs import needs
from tests.support.remote import Laptop

TOKEN = f"rota-secret.{'0' * 64}"


@contextmanager
def server(status=200, headers=None, body=b"{}", *, has_tls=False):
    """Gives its URL, and a list of the headers of each request."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.headers)
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            for name, value in (headers or {}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        if has_tls:
            Path("both.pem").write_text("".join(self_signed_certificates.create("another")))
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain("both.pem")
            running.socket = context.wrap_socket(running.socket, server_side=True)
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http{'s' * has_tls}://127.0.0.1:{running.server_port}", requests
        finally:
            running.shutdown()


def test_a_login_lasts_until_the_logout(cluster, configure, tmp_path):
    configure("web: {https: true}")
    url, token = cluster.api.status()["web_url"], cluster.api.token()
    laptop = Laptop(tmp_path / "laptop", "", "")
    unknown = laptop.rota("login", url, input="rota-x" + token[6:], status=1).stderr
    assert "unknown or revoked" in unknown
    assert "no token on stdin" in laptop.rota("login", url, input="\n", status=2).stderr
    assert "not whole" in laptop.rota("login", url, input=token[:-3], status=1).stderr
    assert "rota login URL" in laptop.rota("hosts", status=1).stderr

    assert "logged in to" in laptop.rota("login", f"{url}/", input=f"\ufeff{token}\r\n").stderr
    assert len(json.loads(laptop.rota("hosts", "--json").stdout)) == 1
    (saved,) = Path(laptop.env["HOME"]).rglob("login.json")
    assert saved.stat().st_mode & 0o077 == 0

    with server() as (other, requests):  # The token is only for the address of the login.
        done = laptop.rota("hosts", env={"ROTA_ADDRESS": other}, status=1)
    assert ("there is no token for" in done.stderr, requests) == (True, [])
    laptop.rota("logout")
    assert not saved.exists()


def test_a_job_uses_its_own_cluster_although_its_user_has_logged_in_elsewhere(cluster, tmp_path):
    (tmp_path / "rota").mkdir()
    login = {"address": "https://127.0.0.1:1", "token": TOKEN}
    (tmp_path / "rota/login.json").write_text(json.dumps(login))
    code = "import rota; print(rota.Cluster().home)"
    job = cluster.api.submit([sys.executable, "-c", code], env={"XDG_STATE_HOME": tmp_path})
    job.wait()
    assert job.logs() == f"{cluster.home.path}\n"


@pytest.mark.parametrize("token", [TOKEN, f"{TOKEN}.site", "rota-secret"])
def test_a_server_with_another_certificate_is_not_sent_the_token(token):
    with server(has_tls=True) as (url, requests):  # noqa: SIM117
        with pytest.raises(rota.Refused, match=r"the certificate of .* the token was not sent"):
            rota.connect(url, token=token)
    assert requests == []


@needs("openssl")
def test_a_token_outlives_the_renewal_of_a_certificate_that_an_authority_vouches_for(
    cluster, configure, monkeypatch
):
    def use_new_certificate(name):
        line = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem"
        names = ["-subj", "/CN=rota", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([*line.split(), *names], check=True)
        here = Path.cwd()
        configure(f"web: {{certificate: {here}/{name}.pem, private_key: {here}/{name}.key}}")

    use_new_certificate("old")
    url, token = cluster.api.status()["web_url"], cluster.api.token()
    assert rota.connect(url, token=token).hosts()
    use_new_certificate("new")
    with pytest.raises(rota.Refused, match="no authority vouches"):
        rota.connect(url, token=token)
    monkeypatch.setenv("SSL_CERT_FILE", "new.pem")
    assert rota.connect(url, token=token).hosts()
    with pytest.raises(rota.Refused, match="not the one whose fingerprint"):
        rota.connect(url, token=token.removesuffix(".site"))


@pytest.mark.parametrize(
    ("address", "problem"),
    [
        ("http://head.invalid:8266", "would carry your token unencrypted"),
        ("http://127.0.0.1:1", "the token is for HTTPS"),
        ("head01:8266", "is not the address of a cluster"),
        ("https://head.invalid:port", "the cluster's address is wrong"),
        ("https://head.invalid:1/?key=hunter2", "must have no user, . or #"),
        ("https://two words", "is not the address of a cluster"),
    ],
)
def test_a_wrong_address_is_refused_with_the_cause(address, problem):
    with pytest.raises(rota.Invalid, match=problem) as refusal:
        rota.connect(address=address, token=TOKEN)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("protocol", "version", "advice"),
    [
        (None, None, "it has an older rota, so upgrade the cluster"),
        ("0", "0.0.1", "the cluster has rota 0.0.1, .* upgrade the cluster"),
        ("2", "9.0.0", "the cluster has rota 9.0.0, .* upgrade rota on this machine"),
        ("1", "0.0.1", "no such request\nthe cluster has rota 0.0.1, .* upgrade the cluster"),
    ],
)
def test_versions_that_do_not_fit_say_which_to_upgrade(protocol, version, advice):
    headers = {"Rota-Protocol": protocol, "Rota-Version": version} if protocol else {}
    body = b'{"error": "Invalid", "message": "no such request"}'
    with server(404, headers, body) as (url, _), pytest.raises(rota.RotaError, match=advice):
        rota.connect(url, token="rota-secret")


def test_a_newer_cluster_of_the_same_protocol_serves_all_but_functions():
    headers = {"Rota-Protocol": "1", "Rota-Version": "9.0.0"}
    with server(200, headers, b'{"result": {"version": "9.0.0", "new": 1}}') as (url, _):
        cluster = rota.connect(url, token="rota-secret")
        assert cluster.status()["new"] == 1
        with pytest.raises(rota.Refused, match="same release; upgrade rota on this machine"):
            cluster.submit(print)
