"""Passes one mail to the site's mailer."""

import subprocess
from contextlib import suppress

from msgspec.structs import replace

from rota.engine.mail_text import mail_line
from rota.engine.send_failure import SendFailed
from rota.model.errors import NotFound
from rota.model.messages.outgoing import Mail
from rota.model.units import Seconds, format_duration, plural
from rota.store.errors import StoreError
from rota.store.queries import job_list, needs
from rota.store.reader import read_transaction

_TIMEOUT: Seconds = 60.0


def send(mailer: str, mail: Mail, store: str) -> None:
    """Blocks until the mailer has accepted the mail, or raises `SendFailed`."""
    # Users' text goes in as arguments, and never into the shell line.
    words = ["/bin/sh", "-c", f'{mailer} "$@"', "mailer", "-s", mail.subject, *mail.addressees]
    try:
        subprocess.run(
            words,
            input=with_advice(store, mail).text.encode(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_TIMEOUT,
            check=True,
        )
    except subprocess.CalledProcessError as error:
        why = f"it exited with status {error.returncode}"
    except subprocess.TimeoutExpired:
        why = f"it did not finish in {format_duration(_TIMEOUT)}"
    except (OSError, ValueError) as error:
        why = f"it could not be run: {error}"
    else:
        return
    raise SendFailed(why, affects_all=False)  # One address may be the cause.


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
