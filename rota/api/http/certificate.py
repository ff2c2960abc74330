"""Loads the web server's certificate, which is the site's or else one that rota has made."""

import ssl
from pathlib import Path
from typing import NamedTuple

from rota.model.settings.site import WebSettings
from rota.node.atomic_write import write_atomically
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.http_api import TokenParts, fingerprint_of, is_loopback
from rota.store.http_state import HttpState


class ServerCertificate(NamedTuple):
    context: ssl.SSLContext
    fingerprint: str
    is_from_site: bool

    def added_to(self, secret: str) -> str:
        """Returns a token with which a client can check this certificate."""
        return str(TokenParts(secret, self.fingerprint, self.is_from_site))


def load(settings: WebSettings, store: HttpState, home: ClusterFolder) -> ServerCertificate | None:
    """Returns None for plain HTTP, which is the default only where nobody else can listen."""
    if settings.certificate is not None:
        return _load(settings.certificate, settings.private_key, is_from_site=True)
    if settings.https is False or (settings.https is None and is_loopback(settings.host)):
        return None

    if store.certificate is None:
        from rota.node import ray_certificates, self_signed_certificates

        store.keep_certificate(
            *self_signed_certificates.create("rota", ray_certificates.own_names())
        )
    assert store.certificate is not None
    key, certificate = store.certificate
    _write_if_changed(Path(home.web_key), key, 0o600)
    _write_if_changed(Path(home.web_certificate), certificate, 0o644)
    return _load(home.web_certificate, home.web_key, is_from_site=False)


def _write_if_changed(path: Path, text: str, mode: int) -> None:
    """A full disk must not keep the server from starting again."""
    if not path.exists() or path.read_bytes() != text.encode():
        write_atomically(path, [text.encode()], mode=mode)


def _load(path: str, key_path: str | None, *, is_from_site: bool) -> ServerCertificate:
    from cryptography import x509  # A server on loopback need not load these.
    from cryptography.hazmat.primitives.serialization import Encoding

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(path, key_path, password="")
    own, *_issuers = x509.load_pem_x509_certificates(Path(path).read_bytes())
    return ServerCertificate(context, fingerprint_of(own.public_bytes(Encoding.DER)), is_from_site)
