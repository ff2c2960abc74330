"""Names, creates, finds and calls rota's actors."""

import asyncio
import logging
import os
from collections.abc import Awaitable
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError

from rota.capacity.ray_nodes import pinned_to
from rota.protocol.cluster_folder import ClusterFolder

NAMESPACE = "rota"
SCHEDULER = "scheduler"
SHARE_TREE = "share_tree"

Handle = Any  # Ray's handles are untyped.
Result = TypeVar("Result")


class NoAnswer(Exception):
    """An actor is dead, restarting or too slow. The call may or may not have taken effect."""


def host_name(host: str, node_id: str) -> str:
    return f"host:{host}@{node_id[:8]}"


def gateway_name(host: str) -> str:
    return f"gateway:{host}"


def existing() -> set[str]:
    """Returns the names of all actors, including those that Ray is restarting."""
    return {str(name) for name in ray.util.list_named_actors()}


def existing_hosts() -> dict[str, str]:
    """Returns the names of the hosts that have an actor, by the start of their node's id."""
    names = (name for name in existing() if name.startswith("host:"))
    pairs = (name.removeprefix("host:").rpartition("@") for name in names)
    return {node: host for host, _, node in pairs}


def create(
    actor: type, name: str, *arguments: object, node_id: str, needs_nice_override: bool
) -> Handle:
    """Creates an actor that Ray restarts for ever, unless it exists.

    On most nodes, workers are niced to 15, which jobs would inherit and an ordinary user cannot
    undo. A runtime environment prevents that, but it needs Ray's agent and doubles the start time.
    """
    options = {
        "name": name,
        "namespace": NAMESPACE,
        "lifetime": "detached",
        "get_if_exists": True,
        "max_restarts": -1,
        "max_concurrency": 100_000,  # Every waiting client is a call in progress.
        "num_cpus": 0,
        "enable_task_events": False,
        "scheduling_strategy": pinned_to(node_id),
        "runtime_env": {"env_vars": {"RAY_worker_niceness": "0"}} if needs_nice_override else None,
    }
    remote: Any = ray.remote(actor)
    return remote.options(**options).remote(*arguments)


def find(name: str) -> Handle:
    try:
        return ray.get_actor(name, NAMESPACE)
    except ValueError:
        raise NoAnswer(f"there is no actor {name}") from None


def remove(name: str) -> None:
    with suppress(NoAnswer):
        ray.kill(find(name))


async def answer(call: Awaitable[Result], timeout: float) -> Result:
    """Awaits a call. Actors return their errors as values, so one from Ray means no answer."""
    try:
        async with asyncio.timeout(timeout):
            return await call
    except TimeoutError:
        raise NoAnswer(f"no answer in {timeout:g}s") from None
    except RayError as error:
        raise NoAnswer(str(error).strip().splitlines()[-1]) from error


def start_log(home: ClusterFolder, log_name: str) -> None:
    """Sends this process's log to the cluster's folder and to Ray's dashboard."""
    os.umask(0o077)  # On somebody else's Ray, the inherited umask could be anything.
    os.makedirs(home.logs, 0o700, exist_ok=True)
    path = os.path.join(home.logs, f"{log_name}.log")
    log = logging.getLogger("rota")
    log.setLevel(logging.INFO)
    log.propagate = False
    for handler in (logging.StreamHandler(), RotatingFileHandler(path, "a", 10 << 20, 2)):
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log.addHandler(handler)
