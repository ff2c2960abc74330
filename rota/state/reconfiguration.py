"""Applies new settings while jobs keep running and waiting."""

from contextlib import suppress

from msgspec.structs import replace

from rota.model.audit import settings_records
from rota.model.errors import Refused
from rota.model.jobs.states import QUEUED
from rota.model.messages.events import Answer, Configure
from rota.model.settings.queues import queue_names
from rota.model.settings.webhooks import with_urls_restored
from rota.model.units import Moment, first_few, plural
from rota.policies.limits.access_lists import require_operator
from rota.state.explain import project_usage
from rota.state.hosts import membership
from rota.state.jobs import notify_targets, queue_selection
from rota.state.tables import Tables

_MOST_NAMED = 5


def configure(tables: Tables, command: Configure, now: Moment) -> Answer:
    require_operator(command.caller, tables.settings, "change the settings")
    webhooks = with_urls_restored(command.settings.webhooks, tables.settings.webhooks)
    settings = replace(command.settings, webhooks=webhooks)
    hook = settings.jobs.submit_hook  # It is loaded first, since a failure refuses the settings.
    tables.hook = tables.externals.load_hook(hook) if hook else None
    could_run = {job.id for job in tables.jobs if not job.ended and _fits(tables, job.id)}
    records = settings_records(now, command.caller.user, tables.settings, settings)
    tables.configure(settings, now)
    tables.outbox.changes.audit += records
    for host in tables.hosts:
        membership.send_settings(tables, host)

    stranded = []
    for job in [job for job in tables.jobs if any(job.tasks.counts[state] for state in QUEUED)]:
        if not _fits(tables, job.id):  # It may only lack a limit that its queue now requires.
            with suppress(Refused):
                tables.jobs.set_spec(job, queue_selection.route(tables, job.spec))
            if job.id in could_run and not _fits(tables, job.id):
                stranded.append(str(job.id))

    answer = Answer()
    unfinished = (job for job in tables.jobs if not job.ended)
    in_use = {name for job in unfinished for name in queue_names(job.spec.request.queue)}
    for queue in sorted(in_use - settings.queues.keys()):
        answer.notes.append(f'the queue "{queue}" is gone; its running tasks go on')
    for name in queue_selection.default_queues(settings):
        if settings.queues[name].users is None and settings.queues[name].subordinates:
            answer.notes.append(
                f'the default queue "{name}" has subordinates, so only operators may use it; '
                'to open it to everybody, give it `users: ["*"]`'
            )
    answer.notes += project_usage.impossible_guarantees(tables, now)
    answer.notes += notify_targets.notes_on_lost_targets(settings, tables.jobs)
    for each in tables.reservations:
        if any(g.queue not in tables.hosts[g.host].host_class.queues for g in each.grants):
            answer.notes.append(
                f"reservation {each.id} has lost its queue, but keeps its room; "
                f"`rota reserve --cancel {each.id}` frees that"
            )
    if stranded:
        named = first_few(stranded, _MOST_NAMED)
        answer.notes.append(
            f"no host can run {plural(len(stranded), 'waiting job')} any more ({named}); "
            "`rota why` gives the cause, and `rota alter` changes a job's request"
        )
    return answer


def _fits(tables: Tables, job: int) -> bool:
    return tables.launchable.could_run(tables.hosts.categories.of(tables.jobs[job].spec))
