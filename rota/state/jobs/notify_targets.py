"""Checks that the cluster can tell the targets of a job's `--notify`."""

from collections.abc import Iterable

from rota.model.errors import Refused
from rota.model.jobs.job import Job, JobSpec
from rota.model.mail_addresses import is_mail_address, names_a_mailbox
from rota.model.settings.site import Settings
from rota.model.units import first_few, plural
from rota.model.users import Caller
from rota.policies.limits.access_lists import is_among

_MOST_NAMED = 5


def check(settings: Settings, caller: Caller | None, spec: JobSpec, before: JobSpec) -> None:
    """Checks the targets that `before` lacks. The site's submit hook has no `caller`."""
    for target in (each for each in spec.notify if each not in before.notify):
        if "/" in target:  # The URL is not quoted, since it may be a secret.
            raise Refused(f"--notify takes the name of a webhook, and no URL; {_known(settings)}")
        if names_a_mailbox(target):
            _check_address(settings, target)
        elif (webhook := settings.webhooks.get(target)) is None:
            problem = f'there is no webhook "{target}", and a mail address needs an @'
            raise Refused(f"--notify: {problem}; {_known(settings)}")
        elif caller is not None and not is_among(caller, webhook.users, settings):
            raise Refused(f'--notify: {caller.user} may not use the webhook "{target}"')


def notes_on_lost_targets(settings: Settings, jobs: Iterable[Job]) -> list[str]:
    """Tells the operator of the jobs whose messages could not be sent under new settings."""
    affected: dict[str, dict[str, None]] = {}
    for job in (job for job in jobs if job.spec.notify and not job.ended):
        for target in job.spec.notify:
            if names_a_mailbox(target) and settings.jobs.mailer is None:
                affected.setdefault("jobs.mailer", {})[str(job.id)] = None
            elif not names_a_mailbox(target) and target not in settings.webhooks:
                affected.setdefault(f'the webhook "{target}"', {})[str(job.id)] = None
    return [
        f"{what} is gone, so the messages of {plural(len(ids), 'job')} "
        f"({first_few(list(ids), _MOST_NAMED)}) will wait for it to come back"
        for what, ids in affected.items()
    ]


def _check_address(settings: Settings, address: str) -> None:
    if not is_mail_address(address):
        raise Refused(f'--notify: "{address}" is not a mail address')
    if settings.jobs.mailer is None:
        raise Refused("--notify: this cluster cannot send mail, since rota.yaml has no jobs.mailer")


def _known(settings: Settings) -> str:
    if not settings.webhooks:
        return "this cluster's rota.yaml lists no webhooks"
    return f"this cluster's webhooks are: {', '.join(sorted(settings.webhooks))}"
