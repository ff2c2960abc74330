"""Defines the `webhooks` section of `rota.yaml`. No message here quotes a URL, which is secret."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from rota.config.value_types import Members, SchemaHint, Section, requiring
from rota.model.settings.webhooks import HIDDEN_URL


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    is_one_word = text.isprintable() and " " not in text
    return parts.scheme in ("http", "https") and has_address and is_one_word


WebhookName = Annotated[
    str,
    requiring(
        re.compile(r"\w[\w.-]{0,63}").fullmatch,
        "a webhook's name has up to 64 letters, digits, dots, dashes and underscores",
    ),
    requiring(lambda name: name.lower() != "none", "`--notify none` means nobody; rename it"),
]
_Url = Annotated[
    str,
    SchemaHint(title="URL"),
    requiring(
        lambda url: url == HIDDEN_URL or _is_url(url),
        "expected a URL that begins with https:// or http://, and has a host and no spaces",
    ),
]


class Webhook(Section):
    url: _Url
    format: Literal["json", "slack"] = "json"
    users: Members = ["*"]
