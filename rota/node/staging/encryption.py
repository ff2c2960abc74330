"""Encrypts staged files to a public key, by HPKE (RFC 9180) with X25519 and AES-256-GCM."""

import hmac
import os
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rota.model.files.staged_paths import PARTIAL_OUTPUTS, for_display
from rota.node.staging.protocol import Piece, TransferFailed

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.hpke import Suite


def private_key(secret: bytes, user: str) -> bytes:
    return hmac.digest(secret, user.encode(), "sha256")


def public_key(private: bytes) -> bytes:
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


class FileCipher:
    """Encrypts the files that match some patterns. To decrypt, the key must be the private one."""

    def __init__(self, patterns: tuple[bytes, ...], key: bytes) -> None:
        self._patterns = [os.path.normpath(each) for each in patterns]
        self._key = key

    def covers(self, name: bytes) -> bool:
        """A pattern may match the name, a folder above it, or any one part of it."""
        parts = name.rpartition(b"/%s/" % PARTIAL_OUTPUTS)[2].split(b"/")
        names = [b".", *parts, *(b"/".join(parts[: end + 1]) for end in range(1, len(parts)))]
        return any(fnmatchcase(each, pattern) for pattern in self._patterns for each in names)

    def encrypt(self, piece: Piece) -> Piece:
        if not self.covers(piece.name):
            return piece
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

        key = X25519PublicKey.from_public_bytes(self._key)
        return replace(piece, content=_suite().encrypt(piece.content, key, _context(piece)))

    def decrypt(self, piece: Piece) -> Piece:
        if not self.covers(piece.name):
            return piece
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

        key = X25519PrivateKey.from_private_bytes(self._key)
        try:
            return replace(piece, content=_suite().decrypt(piece.content, key, _context(piece)))
        except InvalidTag:
            name = for_display(piece.name)
            raise TransferFailed(f"{name} was altered, or encrypted to another key") from None


def _suite() -> "Suite":
    from cryptography.hazmat.primitives.hpke import AEAD, KDF, KEM, Suite

    return Suite(KEM.X25519, KDF.HKDF_SHA256, AEAD.AES_256_GCM)


def _context(piece: Piece) -> bytes:
    """The name and offset are authenticated too, so that no piece can stand in for another."""
    return b"rota %d %s" % (piece.offset, piece.name)
