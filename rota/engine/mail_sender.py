"""Sends the mail that waits in the store, one letter at a time, through the site's mailer.

A letter leaves the store only once the mailer has taken it, so a stop loses none.
"""

import asyncio
import logging
import subprocess
from contextlib import suppress

from rota.engine.commit_loop import Engine
from rota.model.messages.store_changes import Letter
from rota.model.units import Seconds

_PATIENCE: Seconds = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 600.0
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
                await asyncio.wait_for(_new_mailer(engine), pause)
            pause = min(2 * pause, _LONGEST_PAUSE)


async def _new_mailer(engine: Engine) -> None:
    mailer = engine.state.settings.jobs.mailer
    while engine.state.settings.jobs.mailer == mailer:
        engine.has_new_mail.clear()
        await engine.has_new_mail.wait()


async def _send_all(engine: Engine) -> bool:
    """A letter that fails holds up no other. Says whether none failed."""
    number, all_went = 0, True
    while (mailer := engine.state.settings.jobs.mailer) and (
        found := engine.store.letter_after(number)
    ):
        number, letter = found
        if await _send(mailer, letter):
            await engine.forget_letter(number)
        elif engine.now() - letter.written_at > _GIVE_UP_AFTER:
            log.error("this mail could not be sent for days, and is dropped: %s", letter.subject)
            await engine.forget_letter(number)
        else:
            all_went = False
    return all_went


async def _send(mailer: str, letter: Letter) -> bool:
    # Users' text goes in as arguments, and never into the shell line.
    words = ["/bin/sh", "-c", f'{mailer} "$@"', "mailer", "-s", letter.subject, *letter.addressees]
    try:
        await asyncio.to_thread(
            subprocess.run,
            words,
            input=letter.text.encode(),
            capture_output=True,
            timeout=_PATIENCE,
            check=True,
        )
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        log.warning("cannot send mail, and will try again: %s", error)
        return False
    return True
