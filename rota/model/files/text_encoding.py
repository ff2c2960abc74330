"""The text of files, as people save them. Every reader of such a file goes through here.

A file is UTF-8, unless its start says that it is UTF-16 or UTF-32. Readers differ only in what
they make of a byte that is not UTF-8: `recode` keeps it, for what goes on to a job.
"""

import codecs
import re

from rota.model.errors import Invalid

REFUSED = "strict"  # for settings, where a guess could name the wrong user or folder
LATIN_1 = "rota.latin-1"  # for what older systems wrote, and nobody can save again

_STARTS = {
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "utf-32",
    rb"\xff\xfe|\xfe\xff": "utf-16",
    rb"(?:[\t-~]\0){2}": "utf-16-le",
    rb"(?:\0[\t-~]){2}": "utf-16-be",
}
UTF_8 = "utf-8-sig"


def encoding_of(content: bytes) -> str:
    """Its first four bytes are enough."""
    if content[:1] in b"\xff\xfe" or b"\0" in content[:2]:
        return next((name for start, name in _STARTS.items() if re.match(start, content)), UTF_8)
    return UTF_8


def decode(content: bytes, name: str, stray_bytes: str) -> str:
    encoding = encoding_of(content)
    try:
        return content.decode(encoding, stray_bytes if encoding == UTF_8 else REFUSED)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        meant = "UTF-8" if encoding == UTF_8 else encoding[:6].upper()
        raise Invalid(f"{name}:{line}: this is not {meant} text; save it as UTF-8") from None


def recode(content: bytes, name: str) -> bytes:
    """As UTF-8 with no byte-order mark. The bytes of a narrow encoding stay as they are."""
    if encoding_of(content) == UTF_8:
        return content.removeprefix(codecs.BOM_UTF8)
    return decode(content, name, REFUSED).encode()


def _as_latin_1(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error(LATIN_1, _as_latin_1)
