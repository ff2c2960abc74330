"""People who submit and control jobs. Like real clients, they repeat a request until answered."""

from dataclasses import dataclass
from functools import partial
from itertools import count

from msgspec import msgpack

from rota.model.jobs.job import Dependency, DependencyKind, JobSpec, Target
from rota.model.jobs.launch import Launch, digest
from rota.model.jobs.request import ResourceRequest, Resources
from rota.model.jobs.states import State
from rota.model.messages.events import Action, Answer, Control, Submit
from rota.model.users import Caller

_RETRY_AFTER = 3.0
_NOT_IN_ERROR = frozenset(State) - {State.ERROR}
_REMEDIES = {
    State.HELD: Action.RELEASE,
    State.ERROR: Action.RELEASE,
    State.SUSPENDED: Action.RESUME,
}


@dataclass
class Wish:
    """A job as its owner meant it."""

    spec: JobSpec
    seconds: float
    failure_rate: float
    id: int | None = None  # once it has been printed
    reruns: int = 0  # that were asked for by hand
    is_cancelled: bool = False


class Users:
    def __init__(self, world):
        self._world, self._chance = world, world.chance
        self._tokens = count()
        self.wishes = {}  # by the digest of the launch, which no two share
        self.unanswered = set()

    @property
    def printed(self):
        return [wish for wish in self.wishes.values() if wish.id is not None]

    def behaviour(self, order):
        wish = self.wishes[order.launch]
        fails = self._chance.random() < wish.failure_rate
        return wish.seconds * self._chance.uniform(0.5, 1.5), int(fails)

    def submit(self):
        pick = self._chance.choice
        name, seconds, array, request = pick(
            [
                ("short", 0.02, "1-12", ResourceRequest(Resources(1))),
                ("short", 0.02, "1-6", ResourceRequest(Resources(1))),
                ("short", pick([0.02, 40]), None, ResourceRequest(Resources(1))),
                ("long", 40, pick([None, "1-3"]), ResourceRequest(Resources(pick([1, 2])))),
                ("longer", 200, None, ResourceRequest(Resources(1))),  # than a host's grace time
                ("parallel", 20, None, ResourceRequest(Resources(1), host_count=2)),
            ]
        )
        dependencies = ()
        if self.printed and self._chance.random() < 0.2:
            kind = pick([DependencyKind.SUCCESS, DependencyKind.ANY])
            dependencies = (Dependency(kind, Target(pick(self.printed).id)),)

        environment = msgpack.encode({})
        launch = Launch((b"job %d" % len(self.wishes),), b"/", digest(environment), 0)
        blobs = {digest(each): each for each in (msgpack.encode(launch), environment)}
        spec = JobSpec(
            user=pick(["ada", "bob"]),
            name=name,
            request=request,
            launch=next(iter(blobs)),
            array=array,
            retries=pick([0, 0, 1]),
            priority=pick([0, 0, -1]),
            dependencies=dependencies,
        )
        wish = self.wishes[spec.launch] = Wish(spec, seconds, pick([0, 0, 0.3]))
        command = Submit(Caller(spec.user), spec, blobs, self._chance.random() < 0.1, False, False)
        self._request(command, partial(self._print, wish))

    def _print(self, wish, answer):
        wish.id = answer.job
        self._world.note("id printed", answer.job)

    def control(self):
        if self.printed:
            action = self._chance.choice([*Action, Action.HOLD])
            self.act(action, self._chance.choice(self.printed[-4:]))

    def act(self, action, wish):
        """A release leaves alone what is in error, since that may have run."""
        wish.reruns += action is Action.REQUEUE
        wish.is_cancelled |= action is Action.CANCEL
        command = Control(Caller(wish.spec.user), action, [Target(wish.id)])
        if action is Action.RELEASE:
            command = Control(command.caller, action, command.targets, _NOT_IN_ERROR)
        self._request(command, lambda _: None)

    def help_along(self, job):
        wish, counts = self.wishes[job.spec.launch], job.tasks.counts
        for state, action in _REMEDIES.items():
            if counts[state]:
                wish.reruns += state is State.ERROR
                command = Control(
                    Caller(wish.spec.user), action, [Target(job.id)], frozenset({state})
                )
                self._request(command, lambda _: None)

    def _request(self, command, take):
        world, token = self._world, f"token {next(self._tokens)}"
        self.unanswered.add(token)

        def hear(answer):
            if token in self.unanswered:
                self.unanswered.remove(token)
                if isinstance(answer, Answer):
                    take(answer)

        def arrive():
            world.scheduler.command(partial(world.network.send, None, hear), token, command)

        def try_once():
            if token in self.unanswered:
                world.network.send(None, arrive)
                world.agenda.after(_RETRY_AFTER, try_once)

        try_once()
