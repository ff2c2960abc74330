"""Tokens, keys and the check of a head's TLS, against real TLS servers but with no Ray."""

import codecs
import socket
import ssl
import stat
import threading
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
from cryptography import x509

from rota.launch import ray_credentials, tls_check
from rota.launch.cluster_token import read_token, read_token_file, write_token
from rota.launch.ray_environment import ray_environment
from rota.launch.start_options import StartOptions
from rota.model.errors import Refused, RotaError
from rota.node import ray_tls
from rota.protocol.cluster_folder import ClusterFolder

HEAD = StartOptions("head", ip="192.0.2.1")  # Only the plan has this address. Nothing calls it.


def folder_with(token, name="home"):
    home = ClusterFolder(name)
    Path(home.host_folder).mkdir(parents=True)
    write_token(home, token)
    return home


def machine(name, token=b"secret", plan=HEAD, **inherited):
    return ray_environment(folder_with(token, name), plan, inherited)


def as_the_sites_own(variables):
    folder = Path(variables[ray_tls.KEY]).parent
    folder = folder.rename(folder.with_name("own"))
    return {ray_tls.SWITCH: "1"} | ray_tls.paths(folder)


@pytest.fixture
def serve():
    """Starts a server that demands a client's certificate, or else one that answers as HTTP/2."""

    def answer(listener, context):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection, suppress(OSError):
                    if context is None:
                        connection.recv(4096)
                        connection.sendall(b"\0\0\0\4\0\0\0\0\0")
                    else:
                        with context.wrap_socket(connection, server_side=True) as secure:
                            secure.sendall(b"accepted")

    def start(variables, host="127.0.0.1"):
        context = None
        if variables:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(variables[ray_tls.AUTHORITY])
            context.load_cert_chain(variables[ray_tls.CERTIFICATE], variables[ray_tls.KEY])
        listener = listeners.enter_context(socket.create_server((host, 0)))
        listeners.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=answer, args=(listener, context), daemon=True).start()
        return f"{host}:{listener.getsockname()[1]}"

    with ExitStack() as listeners:
        yield start


def test_machines_with_one_token_trust_each_other_under_the_strictest_rules(serve):
    head, member = machine("head"), machine("member")
    address = serve(head)
    tls_check.check_head(address, member, is_rotas=True)

    context = ssl.create_default_context(cafile=member[ray_tls.AUTHORITY])
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.load_cert_chain(member[ray_tls.CERTIFICATE], member[ray_tls.KEY])
    with (
        socket.create_connection(address.split(":")) as connection,
        context.wrap_socket(connection, server_hostname="localhost") as secure,
    ):
        assert secure.recv(8) == b"accepted"


def test_rays_token_is_the_same_everywhere_and_yields_no_keys(serve):
    head, member = machine("head"), machine("member")
    rays, members = (Path(each["RAY_AUTH_TOKEN_PATH"]).read_bytes() for each in (head, member))
    assert rays == members != b"secret"
    with pytest.raises(Refused, match="does not take this machine's token"):
        tls_check.check_head(serve(head), machine("other", rays), is_rotas=True)


def test_keys_are_private_and_hold_at_any_time_that_a_clock_may_show():
    variables = machine("head")
    folder = Path(variables[ray_tls.KEY]).parent
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert [stat.S_IMODE(each.stat().st_mode) for each in folder.iterdir()] == [0o600] * 4
    for name in (ray_tls.AUTHORITY, ray_tls.CERTIFICATE):
        certificate = x509.load_pem_x509_certificate(Path(variables[name]).read_bytes())
        assert certificate.not_valid_before_utc <= datetime.fromtimestamp(0, UTC)
        assert certificate.not_valid_after_utc.year == 9999


def test_a_head_that_does_not_fit_is_refused_with_the_cause(serve):
    head, member = machine("head"), machine("member")
    sites = as_the_sites_own(machine("site", b"other"))
    for address, variables, is_rotas, told in [
        (serve(None), member, True, "does not encrypt its traffic; upgrade rota on the head"),
        (serve(head, "127.0.0.9"), member, True, "certificate is not for 127.0.0.9"),
        (serve(head), {ray_tls.SWITCH: "0"}, True, "uses TLS, .* unset RAY_USE_TLS"),
        (serve(sites), {}, False, "uses TLS, .* set RAY_USE_TLS, RAY_TLS_CA_CERT"),
        (serve(None), sites, False, "does not encrypt its traffic; unset RAY_USE_TLS"),
        (serve(head), sites, False, "does not pass the check against RAY_TLS_CA_CERT"),
    ]:
        with pytest.raises(Refused, match=told):
            tls_check.check_head(address, variables, is_rotas=is_rotas)
    tls_check.check_head(serve(None), {}, is_rotas=False)
    tls_check.check_head(serve(sites, "127.0.0.9"), sites, is_rotas=False)


def test_a_single_machine_has_no_tls_even_in_a_shell_that_has_another_clusters_keys():
    for name, plan in (("a", StartOptions("local")), ("b", StartOptions("head", ip="127.0.0.1"))):
        variables = machine(name, plan=plan, **machine(f"other-{name}"))
        assert variables.keys().isdisjoint(ray_tls.VARIABLES)
        assert variables["RAY_AUTH_TOKEN_PATH"] == ClusterFolder(name).token


def test_a_node_that_joins_through_loopback_does_as_its_head_does(serve):
    for name, head in (("plain", None), ("encrypted", machine("head"))):
        plan = StartOptions("join", address=serve(head), ip="127.0.0.1")
        assert (ray_tls.SWITCH in machine(name, plan=plan)) == (name == "encrypted")


def test_a_sites_own_tls_settings_are_kept_and_ray_still_never_gets_the_clusters_token():
    for name, site in (("a", as_the_sites_own(machine("site"))), ("b", {ray_tls.SWITCH: "0"})):
        variables = machine(name, **site)
        assert {key: variables[key] for key in ray_tls.VARIABLES if key in variables} == site
        assert Path(variables["RAY_AUTH_TOKEN_PATH"]).read_bytes() != b"secret"


@pytest.mark.parametrize(
    ("site", "told"),
    [
        ({ray_tls.SWITCH: "yes"}, "would take RAY_USE_TLS=.yes. for 0"),
        ({ray_tls.SWITCH: "1"}, "RAY_TLS_CA_CERT must be the full path of a file"),
        ({ray_tls.SWITCH: "1"} | dict.fromkeys(ray_tls.FILE_NAMES, __file__), "cannot use the TLS"),
    ],
)
def test_tls_settings_that_cannot_work_are_refused(site, told):
    with pytest.raises(Refused, match=told):
        machine("head", **site)


def test_a_token_that_crossed_the_network_unencrypted_is_replaced_once(capsys):
    home = folder_with(b"old")
    ray_credentials.replace_exposed_token(home, None)
    assert read_token(home) == b"old"

    home.save_plan(HEAD.fields())
    with pytest.raises(Refused, match="sent this token over the network"):
        ray_credentials.replace_exposed_token(home, b"old")
    ray_credentials.replace_exposed_token(home, None)
    assert (new := read_token(home)) != b"old"
    assert "has a new token" in capsys.readouterr().err

    ray_environment(home, HEAD, {})
    ray_credentials.replace_exposed_token(home, None)
    assert read_token(home) == new


@pytest.mark.parametrize(
    "saved",
    [
        b"word\r\n",
        b"\n\n word \n\n",
        codecs.BOM_UTF8 + b"word\r\n\r\n",
        "word\r\n".encode("utf-16"),
    ],
)
def test_a_token_is_read_however_it_was_saved(saved):
    home = folder_with(saved)
    assert read_token_file(home.token) == read_token(home) == b"word"


@pytest.mark.parametrize("saved", [b"", b"\r\n", b"two words", b"\xff\x00", b"w\0o\0"])
def test_a_file_without_a_token_is_refused(saved):
    with pytest.raises(RotaError, match="does not hold a token"):
        read_token_file(folder_with(saved).token)
