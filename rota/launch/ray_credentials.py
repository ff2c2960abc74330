"""Derives Ray's own token and this machine's TLS keys from the cluster's token.

Ray sends its own token in HTTP headers, which its TLS does not cover. So on a network, Ray is never
given the cluster's token, and neither that nor the keys can be worked out from Ray's.
"""

import hashlib
import hmac
import sys
from collections.abc import Mapping
from pathlib import Path

from rota.launch import tls_check
from rota.launch.cluster_token import make_token, read_token
from rota.launch.start_options import StartOptions
from rota.model.errors import Refused
from rota.node import ray_tls
from rota.node.atomic_write import write_atomically
from rota.protocol.cluster_folder import ClusterFolder

TOKEN_PATH = "RAY_AUTH_TOKEN_PATH"
# A node's agent posts events, with Ray's token, to the dashboard's port on its own loopback. Except
# on the head, no dashboard is there, and any user could listen on that port.
NO_EVENT_REPORTS = {"RAY_event_log_reporter_enabled": "false"}


def keys_folder(home: ClusterFolder) -> Path:
    return Path(home.host_folder, ray_tls.FOLDER_NAME)


def without_rotas_keys(inherited: Mapping[str, str]) -> dict[str, str]:
    """Leaves out TLS variables that come from `rota ray-env` or a job, and not from the site."""
    if not ray_tls.has_rotas_keys(inherited):
        return dict(inherited)
    is_turned_off = ray_tls.is_turned_off(inherited.get(ray_tls.SWITCH, ""))
    dropped = ray_tls.FILE_NAMES if is_turned_off else ray_tls.VARIABLES
    return {name: value for name, value in inherited.items() if name not in dropped}


def for_plan(home: ClusterFolder, plan: StartOptions, site: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that name Ray's token and keys, after writing those files."""
    token = read_token(home) or make_token(home)
    if plan.is_on_loopback and not _joins_encrypted_head(plan, site):
        return {"RAY_AUTH_MODE": "token", TOKEN_PATH: home.token}
    return for_network(home, token, site)


def _joins_encrypted_head(plan: StartOptions, site: Mapping[str, str]) -> bool:
    """A second node on the head's own machine may reach the head through loopback."""
    is_sites_choice = bool(site.get(ray_tls.SWITCH))
    return plan.mode == "join" and not is_sites_choice and tls_check.uses_tls(plan.address or "")


def for_network(home: ClusterFolder, token: bytes, site: Mapping[str, str]) -> dict[str, str]:
    """A site that sets RAY_USE_TLS itself keeps its own certificates, or has no encryption."""
    switch, folder = site.get(ray_tls.SWITCH, ""), keys_folder(home)
    if switch and not (ray_tls.is_on(switch) or ray_tls.is_turned_off(switch)):
        raise Refused(
            f'Ray would take {ray_tls.SWITCH}="{switch}" for 0, and encrypt nothing; '
            "unset it to use rota's own keys"
        )
    # Anybody can fetch a certificate and test guesses against it. scrypt makes each guess slow, in
    # case the site has chosen the token itself.
    secret = hashlib.scrypt(token, salt=b"rota cluster", n=1 << 14, r=8, p=1)
    folder.mkdir(0o700, exist_ok=True)
    rays_token = hmac.digest(secret, b"token", "sha256").hex()
    write_atomically(folder / "auth-token", [rays_token.encode()])
    variables = {"RAY_AUTH_MODE": "token", TOKEN_PATH: str(folder / "auth-token")}
    if switch:
        tls_check.check_files(site)
        return variables

    from rota.node import ray_certificates  # A single machine's start need not load `cryptography`.

    ray_certificates.write(folder, secret)
    return variables | {ray_tls.SWITCH: "1"} | ray_tls.paths(folder)


def has_exposed_token(home: ClusterFolder) -> bool:
    """Says whether the earlier release has had Ray send this folder's token over a network."""
    earlier = StartOptions.of(home.plan)
    was_on_network = earlier.mode in ("head", "join") and not earlier.is_on_loopback
    return was_on_network and not keys_folder(home).exists()


def replace_exposed_token(home: ClusterFolder, given: bytes | None) -> None:
    if not has_exposed_token(home):
        return
    if given is not None and given == read_token(home):
        raise Refused(
            "the earlier release sent this token over the network unencrypted, so no keys can be "
            "made from it; put a new secret in the file, or leave out --token-file to get one"
        )
    # A failed start puts back the token that it found, so replace it in either case.
    make_token(home)
    if given is None:
        advice = f"copy {home.token} to the other machines, and join them with --token-file"
        print(f"rota: the cluster has a new token for its encryption; {advice}", file=sys.stderr)
