"""Claims one CPU or one GPU from Ray with an actor that does nothing.

Ray grants a placement group only from what stays free, so never under a backlog of tasks. An actor
waits in the node's own queue, beside those tasks. The actors are named and detached, so they
outlast the scheduler, and its successor finds them.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError

from rota.capacity import claim_names, private_ray_api
from rota.capacity.ray_nodes import pinned_to
from rota.model.cluster.ray_capacity import Capacity
from rota.model.units import Seconds

_ANSWER_TIMEOUT: Seconds = 5.0


@ray.remote
class RotaLease:
    """The class has the name that Ray's dashboard and `ps` should show."""

    def __init__(self) -> None:
        self._device = "".join(map(str, ray.get_gpu_ids()))

    async def device(self) -> str:
        return self._device

    async def wait_for_ever(self) -> None:
        await asyncio.Event().wait()


@dataclass
class Holder:
    actor: Any  # Ray's handles are untyped.
    device: str = ""  # its GPU, once it has started

    async def wait_for_start(self) -> None:
        self.device = await self.actor.device.remote()

    async def raise_at_death(self) -> None:
        await self.actor.wait_for_ever.remote()


def create(node: str, size: Capacity, variant: int) -> Holder:
    """Each variant asks for another few bytes of memory, which gives it its own queue in Ray."""
    actor_class: Any = RotaLease
    with_options = actor_class.options(
        name=claim_names.new_name(node, size),
        lifetime="detached",
        num_cpus=size.cpus,
        num_gpus=size.gpus,
        memory=1 + variant,
        scheduling_strategy=pinned_to(node),
        enable_task_events=False,
    )
    return Holder(with_options.remote())


def started() -> dict[str, Holder]:
    """Returns the holders that have started, by name, and removes those that still wait."""
    calls: dict[Any, tuple[str, Any]] = {}
    for name in filter(claim_names.is_claim, map(str, ray.util.list_named_actors())):
        with suppress(ValueError):  # The actor has just been removed.
            actor = ray.get_actor(name)
            calls[actor.device.remote()] = name, actor
    if not calls:
        return {}

    answered, waiting = ray.wait(list(calls), num_returns=len(calls), timeout=_ANSWER_TIMEOUT)
    found, alive = {}, private_ray_api.names_of_started_actors() if waiting else set()
    for name, actor in (calls[call] for call in waiting):
        if name in alive:  # Its node is only slow, and a job may be using what it holds.
            found[name] = Holder(actor)
        else:
            ray.kill(actor)
    for call in answered:
        name, actor = calls[call]
        with suppress(RayError):  # The actor has died.
            found[name] = Holder(actor, ray.get(call))
    return found
