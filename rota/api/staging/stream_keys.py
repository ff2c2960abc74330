"""Makes the key, certificate and password of a staging stream. Each is used for one stream only."""

import secrets

from rota.node.staging.protocol import StreamOrder


def new_stream_order(address: str, is_for_outputs: bool) -> StreamOrder:
    from rota.node import self_signed_certificates  # Most gateways need not load `cryptography`.

    private_key, certificate = self_signed_certificates.create("rota staging stream")
    return StreamOrder(address, is_for_outputs, private_key, certificate, secrets.token_bytes(32))
