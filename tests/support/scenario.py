"""The real state machine and store on a virtual clock, with hosts that run nothing."""

import math
import textwrap
from collections import deque
from itertools import count

from rota.client.cluster import OPERATIONS
from rota.config.site_file import read_settings
from rota.config.submit_hook import SubmitHook
from rota.model.clock_changes import Clock
from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.usage import HostLoad, Usage
from rota.model.jobs.ids import parse_id
from rota.model.jobs.job import Cause, Dependency, DependencyKind, JobSpec, Target
from rota.model.jobs.request import ResourceRequest, Resources
from rota.model.messages.events import (
    Action,
    Alter,
    Configure,
    Control,
    CreateReservation,
    DecayedUsage,
    HostDown,
    HostReported,
    HostUp,
    SetQueueFlag,
    Submit,
)
from rota.model.messages.host_orders import (
    ApplySettings,
    LiftLeases,
    SendSignal,
    SetTimeLimit,
    Start,
    Stop,
    Suspend,
    UpdateTickets,
    Warn,
)
from rota.model.messages.host_reports import (
    STOPPED,
    Ended,
    Inventory,
    Returned,
    Sampled,
    StillOnHost,
)
from rota.model.users import Caller
from rota.model.views.listings import Selection, WaitingRequest
from rota.node.keeper.start_queue import StartQueues
from rota.state.machine import ClusterState
from rota.state.tables import Externals
from rota.store import schema
from rota.store.decayed_usage_cache import UsageLedger
from rota.store.queries import job_list
from rota.store.reader import read_transaction
from rota.store.writer import Store

ADA = Caller("ada", started_cluster=True)


def target(text):
    return Target(*parse_id(str(text)))


class FakeHost:
    """It orders its tasks with the keeper's own start_queues."""

    def __init__(self, info, scenario):
        self.info = info
        self.connected = False
        self.start_queues = StartQueues()
        self.orders = deque()  # on their way here
        self.reports = deque()  # on their way to the scheduler
        self.running = {}  # attempt: (order, start time)
        self.stopping = set()
        self.suspended = set()
        self.tickets = {}
        self.warnings = []
        self.signals, self.time_limits = [], {}
        self.unacknowledged = {}
        self._scenario = scenario

    def obey(self):
        order = self.orders.popleft()
        if isinstance(order, Start):
            self.start_queues.enqueue(order, None, self._scenario.now)
            self._fill(order.start_queue_key)
        elif isinstance(order, ApplySettings):
            self.report_load()
        elif isinstance(order, LiftLeases):
            self.reports += map(StillOnHost, order.attempts)
        elif isinstance(order, Warn):
            self.warnings.append(order.signal)
        elif isinstance(order, SendSignal):
            self.signals.append(order)
        elif isinstance(order, SetTimeLimit):
            self.time_limits[order.attempt] = order.time_limit
        elif isinstance(order, UpdateTickets):
            self.tickets |= order.tickets
        elif isinstance(order, Suspend):
            if order.attempt in self.running:
                (self.suspended.add if order.suspended else self.suspended.discard)(order.attempt)
                self.reports.append(StillOnHost(order.attempt))
        elif self.start_queues.remove(order.attempt):
            self.reports.append(Returned(order.attempt))
        else:
            self.reports.append(StillOnHost(order.attempt))
            if isinstance(order, Stop) and order.attempt in self.running:
                self.stopping.add(order.attempt)

    def report_load(self, gpus=(), tasks=(), load=0, free=0, **sensors):
        now, means = self._scenario.now, ("sampling", "nice")
        report = HostLoad(now, (load,) * 3, 0, free, 0, 0, 0, *means, tuple(gpus), sensors)
        self.reports.append(Sampled(report, list(tasks)))

    def end(self, attempt, exit_code=0, cause=None, fault=None):
        order, started_at = self.running.pop(attempt)
        self.suspended.discard(attempt)
        if attempt in self.stopping:
            self.stopping.remove(attempt)
            exit_code, cause = 143, Cause(STOPPED, "")
        report = Ended(attempt, started_at, self._scenario.now, exit_code, Usage(), cause, fault)
        self.unacknowledged[attempt] = report
        self.reports.append(report)
        self.start_queues.free_slot(order.start_queue_key)
        self._fill(order.start_queue_key)

    def return_overdue(self):
        self.reports += map(Returned, self.start_queues.take_overdue(self._scenario.now))

    def hang_up(self):
        self.connected = False
        self.orders.clear()
        self.reports.clear()
        self.start_queues.take_overdue(math.inf)

    def _fill(self, lane):
        while waiting := self.start_queues.next_to_start(lane):
            order = waiting.order
            self.running[order.attempt] = order, self._scenario.now
            if not order.rank:
                self._scenario.started.append(task_of(order))


def task_of(order):
    return str(order.job) if order.task is None else f"{order.job}.{order.task}"


class Scenario:
    def __init__(self, folder):
        self.path = str(folder / "rota.db")
        schema.create(self.path)
        self.store = Store(self.path)
        self.now = 1_000_000.0
        self.clock = Clock("first")
        self.orders = {}  # plug-ins, by name
        self.outside = Externals(self.orders.__getitem__, SubmitHook, starter="ada", head="head")
        self._usage_numbers = count(1)
        self.state = self._load()
        self.hosts = {}
        self.decisions = []
        self.started = []  # the ids of tasks, in the order in which hosts started them
        self.prompt = True  # whether messages arrive at once

    # The scheduler's side

    def _load(self):
        return ClusterState(self.store.load(), self.store, self.outside, self.now, self.clock)

    def commit(self):
        self.state.follow_clock(self.clock, self.now)
        changes = self.state.advance(self.now)
        self.store.commit(changes, {}, self.now)
        self.state.committed()
        for name, orders in changes.orders.items():
            if self.hosts[name].connected:
                self.hosts[name].orders += orders
        self.decisions += changes.decisions
        if self.prompt:
            self.deliver()
            if self.state.next_deadline == 0:
                self.commit()

    def command(self, command):
        answer = self.state.command(command, self.now)
        self.commit()
        return answer

    def learn(self, news):
        self.state.notify(news, self.now)
        self.commit()

    def restart(self):
        for host in self.hosts.values():
            host.hang_up()
        self.state = self._load()
        self.commit()

    def pass_time(self, seconds):
        self.now += seconds
        self.commit()

    def set_clock(self, by, unnoticed=False):
        self.now += by
        self.clock = Clock(self.clock.boot, self.clock.booted_at + by)
        if not unnoticed:
            self.commit()

    # Users

    def job(self, cpus=1, memory=0, gpus=0, time=None, hold=False, now=False, **spec):
        """The command that submits it. Fields of the request and the spec go by their names."""
        spec["dependencies"] = tuple(
            Dependency(kind, target(other))
            for kind in DependencyKind
            for other in spec.pop(kind.value, ())
        )
        caller = spec.pop("caller", None) or Caller(spec.get("user", "ada"), started_cluster=True)
        spec = {"user": caller.user, "name": "job", "launch": b""} | spec
        resources = Resources(
            cpus, memory, gpus, spec.pop("gpu_type", None), spec.pop("gpu_memory", 0)
        )
        more = {key: spec.pop(key) for key in ResourceRequest.__struct_fields__ if key in spec}
        for key in ("wants", "prefers"):
            more[key] = tuple((name, str(value)) for name, value in more.get(key, {}).items())
        return Submit(
            caller, JobSpec(request=ResourceRequest(resources, time, **more), **spec), {}, hold, now
        )

    def submit(self, *arguments, **options):
        return self.command(self.job(*arguments, **options)).job

    def reserve(self, after, time, users=(), excluded=(), **options):
        job = self.job(time=time, start_at=self.now + after, **options)
        return self.command(CreateReservation(job.caller, job.spec, users, excluded)).job

    def operate(self, action, *patterns, reason="", caller=ADA):
        return self.command(SetQueueFlag(caller, *OPERATIONS[action], list(patterns), reason))

    def reason(self, job):
        """The short one, as a listing has it."""
        return self.state.refusals([WaitingRequest.of(self.state.tables.jobs[job].spec)], self.now)[
            0
        ]

    def why(self, job):
        """The messages of `rota why`, by code."""
        return {each.code: each.message for each in self.state.why(job, self.now).reasons}

    def where(self, job):
        """The slots of a job's running task, by queue instance."""
        (attempt,) = self.state.tables.attempts.of_job(self.state.tables.jobs[job])
        return {f"{each.queue}@{each.host}": each.resources.cpus for each in attempt.grants}

    def alter(self, *jobs, caller=ADA, **more):
        """`spec`, `request`, `resources` and `limits` each have new values for their fields."""
        paths = {"spec": "", "request": "request.", "resources": "request.resources."}
        changes = {
            path + name: value
            for part, path in (paths | {"limits": "limits."}).items()
            for name, value in more.pop(part, {}).items()
        }
        return self.command(Alter(caller, [Target(job) for job in jobs], changes, **more))

    def configure(self, text, caller=ADA):
        self.command(Configure(caller, read_settings(textwrap.dedent(text).encode(), "rota.yaml")))

    def set_usage(self, **usage):
        """By `user`, or by `user_project`."""
        accounts = {tuple(name.partition("_")[::2]): amount for name, amount in usage.items()}
        self.learn(DecayedUsage(next(self._usage_numbers), accounts))

    def ask_share_tree(self):
        usage = UsageLedger(self.path).usage(
            self.state.settings.shares, self.state.samples(), self.now, self.clock
        )
        self.learn(DecayedUsage(next(self._usage_numbers), usage))

    def pending_order(self):
        backlog = self.state.tables.jobs.backlog
        backlog.rerank_if_due(self.state.tables.hosts.slots, self.now)
        return [job.id for job in sorted(backlog.longest_waiting(), key=backlog.ranking.rank)]

    def control(self, action, *ids, caller=ADA, **more):
        return self.command(Control(caller, Action(action), [target(each) for each in ids], **more))

    def show(self, job):
        with read_transaction(self.path) as database:
            return job_list.list_jobs(database, Selection([target(job)]), self.now).jobs[0]

    def states(self, *ids):
        return [self.show(each).state for each in ids]

    def query(self, sql):
        with read_transaction(self.path) as database:
            return database.execute(sql).fetchall()

    # Hosts

    def add_host(self, name="node", cpus=1, memory=0, gpus=(), **more):
        gpus = gpus if isinstance(gpus, dict) else dict.fromkeys(gpus, "")
        self.hosts[name] = FakeHost(HostInfo(name, cpus, memory, gpus, "first", **more), self)
        self.connect(name)
        return self.hosts[name]

    def connect(self, name="node"):
        host = self.hosts[name]
        host.hang_up()
        host.connected = True
        ended = list(host.unacknowledged.values())
        host.unacknowledged.clear()
        inventory = Inventory(
            host.info.incarnation, list(host.running), ended, list(host.suspended)
        )
        self.learn(HostUp(host.info, inventory))

    def disconnect(self, name="node"):
        self.hosts[name].hang_up()
        self.learn(HostDown(name))

    def set_load(self, name="node", **values):
        self.hosts[name].report_load(**values)
        self.deliver()

    def report(self, host, count):
        reports = [host.reports.popleft() for _ in range(count)]
        for report in reports:
            if isinstance(report, Ended):
                del host.unacknowledged[report.attempt]
        self.learn(HostReported(host.info.name, reports))

    def deliver(self):
        for host in self.hosts.values():
            while host.orders:
                host.obey()
            for attempt in list(host.stopping):
                host.end(attempt)
            if host.connected and host.reports:
                self.report(host, len(host.reports))

    @property
    def running(self):
        orders = (order for host in self.hosts.values() for order, _ in host.running.values())
        return [task_of(order) for order in orders if not order.rank]

    @property
    def ahead(self):
        return [task_of(order) for host in self.hosts.values() for order in host.start_queues]

    def finish(self, task, exit_code=0, after=1.0, cause=None, fault=None):
        self.now += after
        ((host, attempt),) = [
            (host, attempt)
            for host in self.hosts.values()
            for attempt, (order, _) in host.running.items()
            if task_of(order) == str(task) and not order.rank
        ]
        host.end(attempt, exit_code, cause, fault)
        if self.prompt:
            self.deliver()

    def finish_all(self, after=1.0):
        while self.running:
            self.finish(self.running[0], after=after)
