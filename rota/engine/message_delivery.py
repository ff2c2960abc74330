"""Sends the mail and webhook posts that wait in the store, and retries those that fail.

A message leaves the store only once its receiver has accepted it, so a stop loses none. Each
receiver has a thread of its own, so one that hangs delays neither the others nor the scheduler.
"""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from rota.engine import mail_sender, webhook_sender
from rota.engine.background_tasks import in_background
from rota.engine.commit_loop import Engine
from rota.engine.send_failure import SendFailed
from rota.model.messages.outgoing import MAILER, Mail, OutgoingMessage, WebhookPost
from rota.model.settings.webhooks import Webhook
from rota.model.units import Seconds, plural

_FIRST_PAUSE: Seconds = 1.0
_MAX_PAUSE: Seconds = 600.0
_PAUSE_AFTER_REJECTION: Seconds = 0.1  # so that a receiver which rejects all is not flooded
_GIVE_UP_AFTER: Seconds = 5 * 86400.0  # as mail servers do
_ROUNDS_UNTIL_REPORTED = 3

log = logging.getLogger(__name__)


class MessageDelivery:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._receivers: dict[str, _Receiver] = {}

    @property
    def problems(self) -> list[str]:
        return [problem for each in self._receivers.values() if (problem := each.problem)]

    async def run(self) -> None:
        engine = self._engine
        while True:
            engine.has_new_messages.clear()
            for name in engine.store.message_receivers():
                if name not in self._receivers:
                    self._receivers[name] = _Receiver(engine, name)
                    in_background(self._receivers[name].run())
                self._receivers[name].has_news.set()
            await engine.has_new_messages.wait()


class _Receiver:
    """Sends the messages of the mailer or of one webhook in rounds, the oldest first."""

    def __init__(self, engine: Engine, name: str) -> None:
        self._engine, self._name = engine, name
        self._label = "the mailer" if name == MAILER else f'the webhook "{name}"'
        self._thread = ThreadPoolExecutor(1, "message delivery")
        self.has_news = asyncio.Event()  # There may be new messages or new settings.
        self._last_rejected = 0  # The round goes on after the message with this number.
        self._failure: SendFailed | None = None  # the latest, while a message waits for a retry
        self._failed_rounds = 0

    @property
    def problem(self) -> str | None:
        if self._failed_rounds < _ROUNDS_UNTIL_REPORTED:
            return None
        if not (count := self._engine.store.count_messages(self._name)):
            return None
        unsent = plural(count, "message")
        return f"{self._label} has not taken {unsent}, which will be sent again: {self._failure}"

    @property
    def _destination(self) -> str | Webhook | None:
        settings = self._engine.state.settings
        return settings.jobs.mailer if self._name == MAILER else settings.webhooks.get(self._name)

    async def run(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            self._last_rejected, destination = 0, self._destination
            is_down = await self._send_untried()
            if is_down or self._last_rejected:
                self._failed_rounds += 1
                log.warning("%s fails, and will be tried again: %s", self._label, self._failure)
                await self._wait_for_retry(pause, destination, is_down=is_down)
                is_same = self._destination == destination
                pause = min(2 * pause, _MAX_PAUSE) if is_same else _FIRST_PAUSE
            else:
                self._failed_rounds, pause = 0, _FIRST_PAUSE
                await self.has_news.wait()

    async def _wait_for_retry(self, pause: Seconds, destination: object, *, is_down: bool) -> None:
        """New settings for the receiver end the wait. Unless it is down, it gets new messages."""
        deadline = asyncio.get_running_loop().time() + pause
        while self._destination == destination:
            try:
                async with asyncio.timeout_at(deadline):
                    await self.has_news.wait()
            except TimeoutError:
                return
            self.has_news.clear()
            is_down = is_down or await self._send_untried()
            if asyncio.get_running_loop().time() >= deadline:
                return

    async def _send_untried(self) -> bool:
        """Tries the messages that this round has not. Returns True if the receiver is down."""
        engine = self._engine
        self.has_news.clear()
        while found := engine.store.message_after(self._name, self._last_rejected):
            number, message = found
            try:
                await self._send(message)
            except SendFailed as failure:
                if engine.now() - message.written_at <= _GIVE_UP_AFTER:
                    self._failure = failure
                    if failure.affects_all:
                        return True
                    self._last_rejected = number
                    await asyncio.sleep(_PAUSE_AFTER_REJECTION)
                    continue
                about = message.subject if isinstance(message, Mail) else f"job {message.job.id}"
                log.error("%s has failed for days, so this is dropped: %s", self._label, about)
            await engine.delete_message(number)
        return False

    async def _send(self, message: OutgoingMessage) -> None:
        match message, self._destination:
            case Mail() as mail, str(mailer):
                send = partial(mail_sender.send, mailer, mail, self._engine.store.path)
            case WebhookPost(job=job), Webhook() as webhook:
                send = partial(webhook_sender.send, webhook, job)
            case _:
                raise SendFailed("it is no longer in the settings", affects_all=True)
        await asyncio.get_running_loop().run_in_executor(self._thread, send)
