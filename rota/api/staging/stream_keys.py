"""Makes the key, certificate and password of a staging stream. Each is used for one stream only."""

import secrets
from datetime import UTC, datetime

from rota.node.staging.protocol import StreamOrder

# The key is gone when its stream ends, so an expiry would only stop a host whose clock is wrong.
_VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)
_VALID_UNTIL = datetime(9999, 12, 31, tzinfo=UTC)


def new_stream_order(address: str, is_for_outputs: bool) -> StreamOrder:
    from cryptography import x509  # A gateway that serves no stream need not load these.
    from cryptography.hazmat.primitives.asymmetric.ec import SECP256R1, generate_private_key
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = generate_private_key(SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=rota staging stream")
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(_VALID_UNTIL)
        .sign(key, SHA256())
    )
    return StreamOrder(
        address,
        is_for_outputs,
        private_key=key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
        certificate=certificate.public_bytes(Encoding.PEM).decode(),
        password=secrets.token_bytes(32),
    )
