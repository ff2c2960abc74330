"""Decodes the text files that users write, in UTF-8, UTF-16 or UTF-32, with or without a mark."""

import codecs
from json import detect_encoding as detect_encoding  # It looks only at the first four bytes.

from rota.model.errors import Invalid

# With this value for `errors`, a byte that is not UTF-8 is Latin-1, as older systems wrote it.
LATIN_1 = "rota.latin-1"
codecs.register_error(LATIN_1, lambda bad: (chr(bad.object[bad.start]), bad.start + 1))  # type: ignore[arg-type]


def decode(content: bytes, name: str, errors: str = "strict") -> str:
    """`name` is the file's name, for the message. `errors` is as for `bytes.decode`."""
    try:
        return content.decode(detect_encoding(content), errors)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        expected = error.encoding[:6].upper()
        raise Invalid(f"{name}:{line}: this is not {expected} text; save it as UTF-8") from None


def as_utf8(content: bytes, name: str) -> bytes:
    """Bytes that are not valid text stay as they are, because the result goes on to a job."""
    return decode(content, name, "surrogateescape").encode(errors="surrogateescape")
