"""Builds the orders that start and stop an attempt, and queues them for its hosts."""

from rota.model.jobs.attempts import Attempt, Grant, Intent
from rota.model.messages.host_orders import Order, Scripts, Start, Stop, Suspend
from rota.model.settings.queues import QueueSettings
from rota.policies.runtime.look_ahead import return_timeout
from rota.state.hosts.host_table import HostTable
from rota.state.jobs.job_table import JobTable
from rota.state.outbox import Outbox

# These go into the last line of a task's log.
_WHY_STOPPED = {
    Intent.CANCEL: "it was cancelled on request",
    Intent.REQUEUE: "it was requeued on request, and will run again",
    Intent.PREEMPT: "it was requeued to make room for a superior queue, and will run again",
    Intent.PART_FAILED: "its part on another host failed",
    Intent.EXPIRE: "its advance reservation was over; reserve for longer with --time",
    Intent.HOST_LEAVES: "Ray took its node away; with --retries it runs again elsewhere",
    Intent.MIGRATE: "it was moved by its checkpoint environment, and will run again",
}


class TaskOrders:
    def __init__(self, jobs: JobTable, hosts: HostTable, outbox: Outbox, head: str) -> None:
        self._jobs, self._hosts, self._outbox, self._head = jobs, hosts, outbox, head

    def start(
        self, attempt: Attempt, rank: int, queue: QueueSettings | None = None, width: int = 0
    ) -> None:
        """Starts the part on host number `rank`. Only the first needs `queue` and `width`."""
        job, settings = self._jobs[attempt.job], self._hosts.site.settings
        spec, request, grant = job.spec, attempt.request, attempt.grants[rank]
        is_parallel = request.environment is not None or request.host_count > 1
        scripts = None
        if queue is not None and (queue.prolog or queue.epilog):
            scripts = Scripts(queue.prolog, queue.epilog, settings.jobs.script_timeout)
        order = Start(
            attempt=attempt.id,
            job=job.id,
            task=spec.task_id(attempt.index),
            launch=spec.launch,
            resources=grant.resources,
            width=width,
            kill_grace=settings.jobs.kill_grace,
            patience=return_timeout(settings.scheduler.look_ahead),
            time_limit=request.time_limit,
            gpus=grant.gpus,
            limits=spec.limits,
            tickets=self.tickets(attempt, grant) if settings.execution.reprioritize else 1.0,
            rerun=self._jobs.has_run(job, attempt.index),
            queue=grant.queue,
            grants=attempt.grants if is_parallel else (),
            environment=request.environment,
            scripts=scripts,
            user=spec.user,
            kinds=spec.kinds,
            rank=rank,
            address=self._hosts[attempt.host].info.address if is_parallel else "",
            lease=None if grant.host == self._head else attempt.lease,
        )
        self._outbox.order(grant.host, order)
        if attempt.pauses:
            self._outbox.order(grant.host, Suspend(attempt.id, True))

    def stop(self, attempt: Attempt, *, abort: bool) -> None:
        why = _WHY_STOPPED[attempt.intent]
        host, first = next(iter((attempt.ends or {}).items()), ("", None))
        if attempt.intent is Intent.PART_FAILED and first is not None and first.cause is not None:
            why = f"on {host}, {first.cause.message}"
        if attempt.intent is Intent.MIGRATE:  # The other parts run until the checkpoint is saved.
            self._outbox.order(attempt.host, Stop(attempt.id, True, why))
        else:
            self.tell_hosts(attempt, Stop(attempt.id, False, why, abort))

    def stop_other_parts(self, attempt: Attempt) -> None:
        for grant in attempt.grants[1:]:
            if not attempt.has_ended_on(grant.host):
                self._outbox.order(grant.host, Stop(attempt.id))

    def tell_hosts(self, attempt: Attempt, order: Order) -> None:
        for grant in attempt.grants:
            self._outbox.order(grant.host, order)

    def tickets(self, attempt: Attempt, grant: Grant) -> float:
        """Returns the tickets of one part. A parallel task's tickets are split by slots."""
        whole = sum(self._jobs.backlog.ranking.tickets.running(self._jobs[attempt.job]))
        return whole * grant.resources.cpus / attempt.slots
