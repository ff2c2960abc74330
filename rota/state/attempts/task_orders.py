"""Builds the orders that start and stop an attempt, and queues them for its hosts."""

from msgspec.structs import replace

from rota.model.jobs.attempts import Attempt, Grant, StopReason
from rota.model.messages.host_orders import HostOrder, QueueScripts, Start, Stop, Suspend
from rota.model.settings.queues import QueueSettings
from rota.model.units import Seconds
from rota.policies.runtime.look_ahead import return_timeout
from rota.state.hosts.host_table import HostTable
from rota.state.jobs.job_table import JobTable
from rota.state.outbox import Outbox

# These go into the last line of a task's log.
_WHY_STOPPED = {
    StopReason.CANCEL: "it was cancelled on request",
    StopReason.REQUEUE: "it was requeued on request, and will run again",
    StopReason.PREEMPT: "it was requeued to make room for a superior queue, and will run again",
    StopReason.PART_FAILED: "its part on another host failed",
    StopReason.EXPIRE: "its advance reservation was over; reserve for longer with --time",
    StopReason.HOST_LEAVES: "Ray took its node away; with --retries it runs again elsewhere",
    StopReason.MIGRATE: "it was moved by its checkpoint environment, and will run again",
}


class TaskOrders:
    def __init__(self, jobs: JobTable, hosts: HostTable, outbox: Outbox, head: str) -> None:
        self._jobs, self._hosts, self._outbox, self._head = jobs, hosts, outbox, head

    def start(
        self, attempt: Attempt, rank: int, queue: QueueSettings | None = None, width: int = 0
    ) -> None:
        """Starts the part on host number `rank`. Only the first needs `queue` and `width`."""
        job, settings = self._jobs[attempt.job], self._hosts.classes.settings
        spec, request, grant = job.spec, attempt.request, attempt.grants[rank]
        is_parallel, restarts = request.is_parallel, self._jobs.times_started(job, attempt.index)
        scripts = None
        if queue is not None and (queue.prolog or queue.epilog):
            scripts = QueueScripts(queue.prolog, queue.epilog, settings.jobs.script_timeout)
        order = Start(
            attempt=attempt.id,
            job=job.id,
            task=spec.task_id(attempt.index),
            launch=spec.launch,
            resources=grant.resources,
            queue_width=width,
            kill_grace=settings.jobs.kill_grace,
            queue_timeout=return_timeout(settings.scheduler.look_ahead),
            time_limit=request.time_limit,
            gpus=grant.gpus,
            limits=spec.limits,
            tickets=self.tickets(attempt, grant) if settings.execution.reprioritize else 1.0,
            rerun=restarts > 0,
            restarts=restarts,
            ranks=request.ranks,
            name=spec.name,
            project=spec.project,
            queue=grant.queue,
            grants=attempt.grants if is_parallel else (),
            parallel_environment=request.parallel_environment,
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
        reason, why = attempt.stop_reason, _WHY_STOPPED[attempt.stop_reason]
        host, first = next(iter((attempt.ends or {}).items()), ("", None))
        if reason is StopReason.PART_FAILED and first is not None and first.cause is not None:
            why = f"on {host}, {first.cause.message}"
        if reason is StopReason.MIGRATE:  # The other parts run until the checkpoint is saved.
            self._outbox.order(attempt.host, Stop(attempt.id, True, why))
        else:
            self.tell_hosts(attempt, Stop(attempt.id, False, why, abort))

    def preempt(self, attempt: Attempt, grace: Seconds) -> None:
        order = Stop(attempt.id, why=f"{attempt.preemption}; it will run again", grace=grace)
        if self._jobs[attempt.job].spec.migrates_on("suspend"):
            self._outbox.order(attempt.host, replace(order, migrate=True))
        else:
            self.tell_hosts(attempt, order)

    def stop_other_parts(self, attempt: Attempt) -> None:
        for grant in attempt.grants[1:]:
            if not attempt.has_ended_on(grant.host):
                self._outbox.order(grant.host, Stop(attempt.id))

    def tell_hosts(self, attempt: Attempt, order: HostOrder) -> None:
        for grant in attempt.grants:
            self._outbox.order(grant.host, order)

    def tickets(self, attempt: Attempt, grant: Grant) -> float:
        """Returns the tickets of one part. A parallel task's tickets are split by slots."""
        whole = sum(self._jobs.backlog.ranking.tickets.running(self._jobs[attempt.job]))
        return whole * grant.resources.cpus / attempt.slots
