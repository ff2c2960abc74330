"""Passes a user's signal on to the hosts of running tasks."""

from rota.model.messages.events import Answer, SignalTasks
from rota.model.messages.host_orders import SendSignal
from rota.model.units import Moment
from rota.policies.limits.access_lists import require_owner
from rota.state import audit_log
from rota.state.tables import Tables


def send(tables: Tables, command: SignalTasks, now: Moment) -> Answer:
    # Look everything up first, so that one wrong id signals nothing.
    found = []
    for target in dict.fromkeys(command.targets):
        job = tables.jobs[target.job]
        require_owner(command.caller, job.id, job.spec.user, tables.settings)
        found.append((target, job, range(*job.spec.span(target))))

    answer, signalled = Answer(), {}
    for target, job, indexes in found:
        attempts = [
            attempt
            for attempt in tables.attempts.of_job(job)
            if attempt.index in indexes and attempt.started_at is not None
            if command.step is None or any(step.number == command.step for step in attempt.steps)
        ]
        for attempt in attempts:
            order = SendSignal(attempt.id, command.signal, command.to, command.step)
            hosts = [attempt.host] if command.to == "command" else attempt.hosts
            for host in hosts:
                if tables.hosts[host].up:
                    tables.outbox.order(host, order)
                    signalled[str(target)] = job.spec.user
                else:
                    answer.unaffected.append(f"no signal for job {target}: {host} is down")
        if attempts:
            answer.changed[str(target)] = len(attempts)
        else:
            what = "is not running" if command.step is None else f"runs no step {command.step}"
            answer.unaffected.append(f"nothing to signal: job {target} {what}")
    details = {"signal": command.signal, "to": command.to, "step": command.step}
    audit_log.record_on_jobs(tables, command.caller, "signal", now, details, signalled)
    return answer
