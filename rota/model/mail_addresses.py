"""Says what counts as a mail address."""

import re


def is_mail_address(text: str) -> bool:
    """Some mailers take a path or a pipe in place of an address, and the mailer may be root."""
    return re.fullmatch(r"\w[\w.+=%'-]*(@[\w.-]+)?", text) is not None


def names_a_mailbox(target: str) -> bool:
    """Tells the two kinds of `--notify` target apart. A webhook's name never has an @."""
    return "@" in target
