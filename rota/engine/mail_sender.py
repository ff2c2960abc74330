"""Sends the mail that waits in the store, one message at a time, through the site's mailer.

A message leaves the store only once the mailer has accepted it, so a stop loses none.
"""

import asyncio
import logging
import subprocess
from contextlib import suppress

from msgspec.structs import replace

from rota.engine.commit_loop import Engine
from rota.engine.mail_text import mail_line
from rota.model.errors import NotFound
from rota.model.messages.store_changes import Mail
from rota.model.units import Seconds, plural
from rota.store.errors import StoreError
from rota.store.queries import job_list, needs
from rota.store.reader import read_transaction

_MAILER_TIMEOUT: Seconds = 60.0
_FIRST_PAUSE, _MAX_PAUSE = 1.0, 600.0
_GIVE_UP_AFTER: Seconds = 5 * 86400.0  # as mail servers do

log = logging.getLogger(__name__)


async def send_stored(engine: Engine) -> None:
    pause = _FIRST_PAUSE
    while True:
        engine.has_new_mail.clear()
        if await _send_all(engine):
            pause = _FIRST_PAUSE
            await engine.has_new_mail.wait()
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await _await_new_mailer(engine)
            pause = min(2 * pause, _MAX_PAUSE)


async def _await_new_mailer(engine: Engine) -> None:
    mailer = engine.state.settings.jobs.mailer
    while engine.state.settings.jobs.mailer == mailer:
        engine.has_new_mail.clear()
        await engine.has_new_mail.wait()


async def _send_all(engine: Engine) -> bool:
    """Returns whether every message was sent. One that fails does not hold up the others."""
    number, all_sent = 0, True
    while (mailer := engine.state.settings.jobs.mailer) and (
        found := engine.store.mail_after(number)
    ):
        number, mail = found
        mail = await asyncio.to_thread(with_advice, engine.store.path, mail)
        if await _send(mailer, mail):
            await engine.delete_mail(number)
        elif engine.now() - mail.written_at > _GIVE_UP_AFTER:
            log.error("this mail could not be sent for days, and is dropped: %s", mail.subject)
            await engine.delete_mail(number)
        else:
            all_sent = False
    return all_sent


def with_advice(store: str, mail: Mail) -> Mail:
    """This reads a job's history, which is too slow to do in the commit that writes the mail."""
    advice = None
    if mail.advice_on is not None:
        with suppress(NotFound, StoreError), read_transaction(store) as database:
            advice = needs.advice_on_ended(database, job_list.find_one(database, mail.advice_on))
    if advice is None:
        return mail
    line = mail_line("Would Fit", f"{advice.options} (from {plural(advice.runs, 'run')})")
    return replace(mail, text=mail.text + line)


async def _send(mailer: str, mail: Mail) -> bool:
    # Users' text goes in as arguments, and never into the shell line.
    words = ["/bin/sh", "-c", f'{mailer} "$@"', "mailer", "-s", mail.subject, *mail.addressees]
    try:
        await asyncio.to_thread(
            subprocess.run,
            words,
            input=mail.text.encode(),
            capture_output=True,
            timeout=_MAILER_TIMEOUT,
            check=True,
        )
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        log.warning("cannot send mail, and will try again: %s", error)
        return False
    return True
