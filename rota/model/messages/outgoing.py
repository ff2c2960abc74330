"""Defines the mail and the webhook posts that wait in the store until they have been sent."""

from msgspec import Struct

from rota.model.jobs.job import Target
from rota.model.units import Moment

MAILER = ""  # the receiver of all mail. Any other receiver is the name of a webhook.


class JobEnd(Struct, frozen=True):
    """How a job has ended. It is the body of a JSON webhook, so every field must be public."""

    message_id: str  # It stays the same when a message is sent again.
    cluster: str  # the head's name
    id: str
    name: str
    user: str
    project: str | None
    state: str  # succeeded, failed, cancelled or error
    exit_code: int | None  # This and `reason` are None for an array.
    reason: str | None
    tasks: dict[str, int] | None  # the number of an array's tasks in each state
    submitted_at: Moment
    started_at: Moment | None
    ended_at: Moment | None  # None while a task is in error


class Mail(Struct, frozen=True, tag="mail"):
    written_at: Moment
    subject: str
    addressees: tuple[str, ...]
    text: str
    advice_on: Target | None = None  # The advice on this job is added when the mail is sent.

    @property
    def receiver(self) -> str:
        return MAILER


class WebhookPost(Struct, frozen=True, tag="webhook"):
    """The webhook's URL and format are looked up when the post is sent."""

    written_at: Moment
    receiver: str
    job: JobEnd


OutgoingMessage = Mail | WebhookPost
