"""Defines the site's webhooks, and keeps their URLs secret when the settings are shown."""

from msgspec import Struct
from msgspec.structs import replace

from rota.model.errors import Refused
from rota.model.settings.ordering import Members

HIDDEN_URL = "(hidden)"


class Webhook(Struct, frozen=True):
    url: str  # Whoever knows it can post to the receiver, so no user, message or log may see it.
    format: str = "json"  # or "slack"
    users: Members = ("*",)


def with_urls_hidden(webhooks: dict[str, Webhook]) -> dict[str, Webhook]:
    return {name: replace(each, url=HIDDEN_URL) for name, each in webhooks.items()}


def with_urls_restored(new: dict[str, Webhook], in_force: dict[str, Webhook]) -> dict[str, Webhook]:
    """Gives each webhook whose URL is hidden the URL that its name has in the cluster."""
    restored = dict(new)
    for name in (name for name, webhook in new.items() if webhook.url == HIDDEN_URL):
        if name not in in_force:
            raise Refused(
                f'webhooks.{name}.url: "{HIDDEN_URL}" keeps the URL that is in force, but this '
                f'cluster has no webhook "{name}"; write its URL there'
            )
        restored[name] = replace(new[name], url=in_force[name].url)
    return restored
