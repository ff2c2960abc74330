"""Makes the files for Ray's mutual TLS from a secret that all the hosts of one Ray share.

The certificate authority's key is derived from the secret, so each host signs its own certificate,
and no key has to be sent anywhere. That key is never written to a file.
"""

import hmac
import socket
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from rota.node import ray_tls
from rota.node.atomic_write import write_atomically
from rota.protocol.cluster_folder import this_host

# Whoever has the secret can sign a new certificate, so an expiry would protect nothing. It would
# only stop a cluster that has run for long, or a host whose clock is wrong.
_VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)
_VALID_UNTIL = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)

_AUTHORITY = x509.Name.from_rfc4514_string("CN=rota certificate authority")
_HOST = x509.Name.from_rfc4514_string("CN=rota host")
_ONLY_SIGNS_CERTIFICATES = x509.KeyUsage(
    key_cert_sign=True, digital_signature=False, content_commitment=False, key_encipherment=False,
    data_encipherment=False, key_agreement=False, crl_sign=False, encipher_only=False,
    decipher_only=False,
)  # fmt: skip


def write(folder: Path, secret: bytes) -> None:
    """Writes the authority's certificate, and this host's key and certificate, for the owner only.

    The host's key is derived too, so a running Ray never reads a key and a certificate that differ.
    """
    authority_key = _derive_key(secret, "authority")
    host_key = _derive_key(secret, f"host {this_host()}")
    authority = (
        _certificate(_AUTHORITY, authority_key, authority_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_ONLY_SIGNS_CERTIFICATES, critical=True)
    )
    host = _certificate(_HOST, host_key, authority_key)
    host = host.add_extension(x509.SubjectAlternativeName(own_names()), critical=False)

    contents = {
        ray_tls.AUTHORITY: authority.sign(authority_key, SHA256()).public_bytes(Encoding.PEM),
        ray_tls.CERTIFICATE: host.sign(authority_key, SHA256()).public_bytes(Encoding.PEM),
        ray_tls.KEY: host_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    }
    folder.mkdir(0o700, exist_ok=True)
    for variable, path in ray_tls.paths(folder).items():
        write_atomically(path, [contents[variable]])


def _derive_key(secret: bytes, purpose: str) -> ec.EllipticCurvePrivateKey:
    curve = ec.SECP256R1()
    number = int.from_bytes(hmac.digest(secret, purpose.encode(errors="replace"), "sha512"))
    return ec.derive_private_key(number % (curve.group_order - 1) + 1, curve)


def _certificate(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    own_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    signers_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(_AUTHORITY)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(_VALID_UNTIL)
        .add_extension(own_id, critical=False)
        .add_extension(signers_id, critical=False)
    )


def own_names() -> list[x509.GeneralName]:
    """Returns every address and name by which another process may call this host."""
    addresses = {
        ip_address(each.address)
        for interface in psutil.net_if_addrs().values()
        for each in interface
        if each.family == socket.AF_INET
        or (each.family == socket.AF_INET6 and "%" not in each.address)  # not link-local
    }
    names = {"localhost", this_host(), this_host().partition(".")[0]}
    return [
        *(x509.IPAddress(each) for each in sorted(addresses, key=str)),
        *(x509.DNSName(each) for each in sorted(names) if each and each.isascii()),
    ]
