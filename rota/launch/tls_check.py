"""Tries a TLS handshake with a Ray's head, to say at once why this machine could not connect.

Ray's own client retries for a long time, and then reports only that the head is unavailable.
"""

import socket
import ssl
from collections.abc import Mapping
from pathlib import Path

from rota.model.errors import Refused
from rota.node import ray_tls

_TIMEOUT = 10.0
_IP_ADDRESS_MISMATCH = 64  # OpenSSL's X509_V_ERR_IP_ADDRESS_MISMATCH
_SET_VARIABLES = f"set {', '.join(ray_tls.VARIABLES)} as they are set for that Ray"
_UPGRADE_HEAD = (
    "upgrade rota on the head and start it again, or, if the head was started with "
    f"{ray_tls.SWITCH}=0, set that here too"
)


def check_files(variables: Mapping[str, str]) -> None:
    """Refuses TLS settings that would make Ray's processes abort."""
    if ray_tls.is_on(variables.get(ray_tls.SWITCH, "")):
        _context_with_keys(variables)


def check_head(address: str, variables: Mapping[str, str], *, is_rotas: bool) -> None:
    """Refuses a head whose TLS does not fit `variables`. One that does not answer passes."""
    if not ray_tls.is_on(variables.get(ray_tls.SWITCH, "")):
        if uses_tls(address):
            advice = f"unset {ray_tls.SWITCH}" if is_rotas else _SET_VARIABLES
            raise Refused(f"the Ray at {address} uses TLS, and this machine does not; {advice}")
        return

    has_derived_keys = ray_tls.has_rotas_keys(variables)
    context = _context_with_keys(variables)
    context.check_hostname = has_derived_keys  # gRPC accepts more forms of name than OpenSSL does.
    try:
        _handshake(address, context)
    except ssl.SSLCertVerificationError as error:
        raise Refused(_why_untrusted(address, error, has_derived_keys)) from None
    except (ssl.SSLError, ConnectionResetError):
        if uses_tls(address):
            return  # It has refused this machine's certificate, and Ray will say so.
        advice = _UPGRADE_HEAD if is_rotas else f"unset {ray_tls.SWITCH}"
        raise Refused(f"the Ray at {address} does not encrypt its traffic; {advice}") from None
    except OSError:
        return


def uses_tls(address: str) -> bool:
    """Says whether the server presents a certificate. None is trusted, so nothing more is sent."""
    try:
        _handshake(address, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    return True


def _why_untrusted(
    address: str, error: ssl.SSLCertVerificationError, has_derived_keys: bool
) -> str:
    if not has_derived_keys:
        problem = f"does not pass the check against {ray_tls.AUTHORITY}: {error.verify_message}"
        return f"the certificate of the Ray at {address} {problem}"
    if error.verify_code == _IP_ADDRESS_MISMATCH:
        advice = "use the address that `rota start` prints on the head"
        return f"the head's certificate is not for {address}; {advice}"
    return (
        f"the Ray at {address} does not take this machine's token; copy ray-token from the head's "
        "ROTA_HOME again, and name the copy with --token-file (if the head uses the site's own "
        "certificates, set Ray's TLS variables here too)"
    )


def _context_with_keys(variables: Mapping[str, str]) -> ssl.SSLContext:
    paths = {name: variables.get(name, "") for name in ray_tls.FILE_NAMES}
    for name, path in paths.items():
        if not (Path(path).is_absolute() and Path(path).is_file()):
            problem = f'so {name} must be the full path of a file, and not "{path}"'
            raise Refused(f"{ray_tls.SWITCH} is set, {problem}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(paths[ray_tls.AUTHORITY])
        context.load_cert_chain(paths[ray_tls.CERTIFICATE], paths[ray_tls.KEY], password="")
    except OSError as error:
        files = ", ".join(paths.values())
        raise Refused(f"cannot use the TLS files {files}: {error.strerror}") from None
    return context


def _handshake(address: str, context: ssl.SSLContext) -> None:
    host, _, port = address.rpartition(":")
    context.set_alpn_protocols(["h2"])  # gRPC accepts no other client.
    with socket.create_connection((host, int(port)), _TIMEOUT) as connection:
        context.wrap_socket(connection, server_hostname=host).close()
