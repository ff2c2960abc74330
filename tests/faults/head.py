"""One life of the scheduler: the real engine, host links, state machine and store."""

from functools import partial
from itertools import count
from types import SimpleNamespace

from rota.actors.host_connection import HostConnection
from rota.actors.registry import NoAnswer
from rota.engine.background_tasks import in_background
from rota.engine.commit_loop import Engine
from rota.model.errors import RotaError
from rota.store.errors import WriteFailed
from rota.store.writer import Store
from tests.faults.agenda import Loop


class Killed(BaseException):
    """Unwinds whatever the scheduler was doing. No handler of rota's may catch it."""


class MortalStore(Store):
    def __init__(self, path, scheduler):
        super().__init__(path)
        self._scheduler = scheduler

    def commit(self, *arguments, **options):
        self._scheduler.may_die("before a commit")
        self._scheduler.may_fail_to_write()
        super().commit(*arguments, **options)
        self._scheduler.may_die("after a commit")


class Scheduler:
    def __init__(self, world):
        self._world = world
        self.is_alive, self._is_buried = True, False
        self.engine = None
        self._links = {}
        self._usage_numbers = count(1)
        self._loop = Loop(world.agenda, partial(world.chance.uniform, 0, 0.002), self._on_error)
        self._store = MortalStore(world.store, self)
        self._loop.call_soon(self._start)

    def _start(self):
        self.engine = Engine(self._store, self._send)
        for name, host in self._world.hosts.items():
            methods = {
                method: SimpleNamespace(remote=partial(self._call, name, getattr(host, method)))
                for method in ("open", "deliver", "collect", "read_clock", "renew_leases")
            }
            self._links[name] = HostConnection(name, SimpleNamespace(**methods), self.engine)
            in_background(self._links[name].run())

    def _send(self, host, orders):
        self._links[host].send(orders)

    def _call(self, host, method, *arguments):
        """A failed call raises at once, as when Ray knows of the failure, or is never answered."""
        future, network = self._loop.create_future(), self._world.network

        def settle(outcome, value):
            if self.is_alive and not future.done():
                outcome(value)

        if self.is_alive:
            reply = partial(network.send, host, settle, future.set_result)
            network.send(host, method, reply, *arguments)
            if self._world.chance.random() < network.trouble:
                self._world.note("call failed")
                delay = self._world.chance.uniform(0, 0.004)
                self._world.agenda.after(delay, settle, future.set_exception, NoAnswer("reset"))
        return future

    def command(self, reply, token, command):
        async def serve():
            try:
                answer = await self.engine.command(token, command)
            except RotaError as refusal:
                answer = refusal
            if self.is_alive:
                reply(answer)

        if self.is_alive:
            self._loop.create_task(serve())

    def ask_share_tree(self):
        if self.is_alive and self.engine is not None:
            state, world = self.engine.state, self._world
            question = next(self._usage_numbers), state.settings.shares, state.samples()
            reply = partial(world.network.send, None, self._take_usage)
            world.network.send(None, world.ask_share_tree, reply, *question)

    def _take_usage(self, standing):
        if self.is_alive:
            self._loop.call_soon(self.engine.notify, standing)

    def may_die(self, when):
        if self._world.chance.random() < self._world.mortality:
            self.kill(when)
        if not self.is_alive:
            raise Killed

    def may_fail_to_write(self):
        if self._world.chance.random() < self._world.write_failures:
            self._world.note("write failed")
            raise WriteFailed("the disk is full")

    def kill(self, when="between commits"):
        if self.is_alive:
            self._world.note(f"scheduler killed {when}")
            self.is_alive = False
            self._loop.is_dead = True
            self._world.agenda.after(0, self.bury)
            self._world.agenda.after(self._world.chance.choice([1, 1, 100]), self._world.restart)

    def bury(self):
        self.is_alive = False
        if not self._is_buried:
            self._is_buried = True
            self._loop.wind_up()
            self._store.close()

    def _on_error(self, context):
        error = context.get("exception")
        if self.is_alive and not isinstance(error, NoAnswer):  # that nobody waited for
            self._world.broken.append(f"the scheduler failed: {context['message']}: {error!r}")
            self._world.errors.append(error)
