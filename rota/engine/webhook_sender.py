"""Posts one message to a webhook, as JSON or in Slack's form."""

import asyncio
import html

from msgspec import json

from rota.engine.job_end_messages import facts, headline
from rota.engine.send_failure import SendFailed
from rota.model.messages.outgoing import JobEnd
from rota.model.settings.webhooks import Webhook
from rota.model.units import Seconds, format_duration

_TIMEOUT: Seconds = 10.0  # for the whole exchange
# With these statuses, a receiver may object to only this message, or have crashed on it.
_REJECTIONS = (400, 409, 413, 422, 500)


def send(webhook: Webhook, end: JobEnd) -> None:
    """Blocks until the receiver has accepted the message, or raises `SendFailed`."""
    body = json.encode(_slack_message(end) if webhook.format == "slack" else end)
    status = asyncio.run(_post(webhook.url, body, end.message_id))
    if not 200 <= status < 300:
        note = ", and rota follows no redirect" if 300 <= status < 400 else ""
        why = f"it answered with the status {status}{note}"
        raise SendFailed(why, affects_all=status not in _REJECTIONS)


def _slack_message(end: JobEnd) -> dict[str, object]:
    """Slack makes no links or mentions in a plain-text block. `text` is for its notifications."""
    details = "; ".join(f"{key}: {value}" for key, value in facts(end).items())
    text = html.escape(f"{headline(end)}\n{details}", quote=False)
    block = {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
    return {"text": text, "mrkdwn": False, "parse": "none", "blocks": [block]}


async def _post(url: str, body: bytes, message_id: str) -> int:
    """Returns the status, and never reads the body of the answer.

    The texts of aiohttp's errors quote the URL or its host, so none of them is passed on.
    """
    import aiohttp  # This is slow to import, and most clusters have no webhook.

    headers = {"Content-Type": "application/json", "Idempotency-Key": message_id}
    may_use_proxy = url.lower().startswith("https:")  # A proxy would see the whole of an http URL.
    try:
        async with (
            asyncio.timeout(_TIMEOUT),
            aiohttp.ClientSession(trust_env=may_use_proxy, auto_decompress=False) as session,
            session.post(url, data=body, headers=headers, allow_redirects=False) as answer,
        ):
            return answer.status
    except TimeoutError:
        why = f"it did not answer in {format_duration(_TIMEOUT)}"
    except aiohttp.ClientConnectorCertificateError:
        why = "its certificate is not trusted"
    except aiohttp.ClientSSLError:
        why = "no TLS connection could be made"
    except aiohttp.ClientConnectorError as error:
        is_lookup = error.errno is not None and error.errno < 0
        why = "its host was not found" if is_lookup else "no connection could be made"
    except Exception as error:  # Nothing that a receiver does may restart the scheduler.
        why = f"the post failed with {type(error).__name__}"
        raise SendFailed(why, affects_all=False) from None
    raise SendFailed(why, affects_all=True)
