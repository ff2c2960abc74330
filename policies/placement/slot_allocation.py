"""Spreading a task's slots over seats by its environment's rule: all of them, or none."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from rota.model.jobs.attempts import Grant
from rota.model.settings.queues import FILL_UP, ONE_HOST
from rota.policies.backfill.timeline import Pool, Window
from rota.policies.placement import gpu_selection, host_fit
from rota.policies.placement.host_fit import Role, Seat
from rota.policies.placement.host_index import Host
from rota.policies.placement.resolved_request import Shape
from rota.policies.placement.resource_demand import Need

Charge = tuple[Pool, int]


class Part(Struct, gc=False):
    seat: Seat
    slots: int
    gpus: tuple[str, ...] = ()

    def grant(self) -> Grant:
        offer, host = self.seat
        request = offer.shape.request
        resources = request.resources
        if resources.cpus != self.slots or request.slot_memory:
            memory = resources.memory + request.slot_memory * self.slots
            resources = replace(resources, cpus=self.slots, memory=memory)
        return Grant(host.info.name, offer.queue, resources, self.gpus)

    def charges(self, needs: Iterable[Need], *, is_first: bool) -> Iterator[Charge]:
        for need in needs:
            if amount := need.amount.total(self.slots, is_first=is_first):
                yield host_fit.pool_of(self.seat, need), amount
        shape, host = self.seat[0].shape, self.seat[1]
        for device in self.gpus:
            pool = host.gpu(device)
            inner = shape.enclosure.pools.get(pool, pool) if shape.enclosure else pool
            yield inner, gpu_selection.share_of_each(shape.request.resources)


Allocation = Sequence[Part]  # the command runs on the first


def charges(allocation: Allocation, *, is_firm: bool = False) -> list[Charge]:
    found: list[Charge] = []
    for part in allocation:
        offer = part.seat[0]
        found += part.charges(offer.firm if is_firm else offer.needs, is_first=not found)
    return found


def allocate(shape: Shape, seats: Iterable[Seat], slots: int, window: Window) -> Allocation | None:
    """`seats` are in order of preference, and only as many are looked at as it takes."""
    each = slots if shape.allocation == ONE_HOST else shape.unit
    rest, passed = iter(seats), []
    for seat in rest:
        if host_fit.room(seat, window, each, Role.FIRST) == each:
            break
        passed.append(seat)
    else:
        return None
    if each == slots:
        return [part_on(seat, slots, window)]
    return _Spread(shape, slots, window).over(seat, chain(passed, rest))


def part_on(seat: Seat, slots: int, window: Window) -> Part:
    if not seat[0].shape.request.resources.gpus:
        return Part(seat, slots)
    return Part(seat, slots, host_fit.devices(seat, window) or ())


class _Spread:
    """A task on several hosts. Its parts may share pools, so it counts what they take."""

    def __init__(self, shape: Shape, slots: int, window: Window) -> None:
        self._shape, self._left, self._window = shape, slots, window
        self._parts: dict[Host, Part] = {}
        self._spent: Counter[Pool] = Counter()

    def over(self, first: Seat, others: Iterable[Seat]) -> Allocation | None:
        self._add(first, Role.FIRST)
        for seat in others:
            if self._left and seat[1] not in self._parts:
                self._add(seat, Role.OTHER)
            if not self._left:
                break

        # Round robin goes on to a second slot on each host, and so on.
        going = list(self._parts.values()) if isinstance(self._shape.allocation, str) else []
        while going and self._left:
            going = [part for part in going if self._left and self._add(part.seat, Role.MORE)]
        return None if self._left else list(self._parts.values())

    def _add(self, seat: Seat, role: Role) -> bool:
        wanted = self._left if self._shape.allocation == FILL_UP else self._shape.unit
        slots = host_fit.room(seat, self._window, wanted, role, self._spent)
        if slots < self._shape.unit:
            return False
        if role is Role.MORE:
            self._parts[seat[1]].slots += slots
        else:
            self._parts[seat[1]] = part_on(seat, slots, self._window)
        for need in seat[0].checked:
            amount = need.amount.total(slots, role is not Role.MORE, is_first=role is Role.FIRST)
            self._spent[host_fit.pool_of(seat, need)] += amount
        self._left -= slots
        return True
