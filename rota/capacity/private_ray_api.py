"""Holds the calls into Ray's private API, for which Ray has no public one.

Any release of Ray may change these, so each is imported only when it is needed. A change then costs
one feature, or gives an error that names it. The rest of the private API that rota uses is in
`rota/launch/job_ray/`, which cannot import this module.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray

from rota.model.errors import Refused
from rota.model.units import Bytes

NEWEST_TESTED = "2.61"

log = logging.getLogger(__name__)
_logged: set[str] = set()


class UnsupportedRay(Refused):
    """This version of Ray has changed something private that rota needs."""


@contextmanager
def needed_to(purpose: str) -> Iterator[None]:
    """Turns a name that has gone, or a signature that has changed, into a clear error."""
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        raise UnsupportedRay(
            f"rota cannot {purpose} with Ray {ray.__version__} ({error}); "
            f"install a newer rota, or Ray {NEWEST_TESTED}"
        ) from error


@contextmanager
def _wanted_to(purpose: str) -> Iterator[None]:
    """The same for a feature that rota can do without. It logs the error once, and goes on."""
    try:
        with needed_to(purpose):
            yield
    except UnsupportedRay as error:
        if purpose not in _logged:
            _logged.add(purpose)
            log.warning("%s", error)


def connect_to_head(address: str) -> Any:
    """Returns a client of the head's key-value store. `ray.init` would need a node here first."""
    with needed_to("reach the head of a Ray"):
        from ray._raylet import GcsClient  # type: ignore[attr-defined]

        return GcsClient(address=address)


def versions_of_head(client: Any) -> tuple[str | None, str | None]:
    """Returns the versions of Ray and of Python."""
    with needed_to("read the versions of a Ray's head"):
        from ray._common.usage.usage_lib import get_cluster_metadata

        metadata = get_cluster_metadata(client) or {}
        return metadata.get("ray_version"), metadata.get("python_version")


def local_head_addresses() -> list[str]:
    with needed_to("find the Ray for `--address auto`"):
        from ray._private.services import find_gcs_addresses

        return list(find_gcs_addresses())  # type: ignore[no-untyped-call]


def system_memory() -> Bytes:
    """Returns the memory of the machine, or of the container if that is less."""
    with needed_to("choose a default for --memory"):
        from ray._common.utils import get_system_memory

        return int(get_system_memory())


def skip_gpu_type_query() -> None:
    """Ray asks NVIDIA's first card for its type, and does not start if that card is lost."""
    with _wanted_to("start Ray while the first GPU is lost"):
        from ray._private.accelerators import NvidiaGPUAcceleratorManager

        manager: Any = NvidiaGPUAcceleratorManager
        manager.get_current_node_accelerator_type = staticmethod(lambda: None)


def drain_deadlines() -> dict[str, int]:
    """Returns the deadline of each node that is being drained, in milliseconds. None is 0."""
    with _wanted_to("see which nodes are being drained"):
        from ray._private.state import state

        return state.get_draining_nodes()
    return {}


def free_resources() -> dict[str, dict[str, float]]:
    """Returns what is free on each node. `ray.available_resources` gives only the sum."""
    with _wanted_to("see what is free on each node"):
        from ray._private.state import available_resources_per_node

        return dict(available_resources_per_node())  # type: ignore[no-untyped-call]
    return {}


def names_of_started_actors() -> set[str]:
    """The public state API would need Ray's dashboard, which a cluster may not have."""
    with _wanted_to("tell a slow lease from one that still waits"):
        from ray._private.state import actors

        return {each["Name"] for each in actors(actor_state_name="ALIVE").values()}
    return set()


def dashboard_address() -> str | None:
    """Only a driver learns this from `ray.init`, and an actor is not one."""
    with _wanted_to("post events to the dashboard"):
        from ray._private.ray_constants import DASHBOARD_ADDRESS, KV_NAMESPACE_DASHBOARD
        from ray.experimental.internal_kv import _internal_kv_get

        address = _internal_kv_get(DASHBOARD_ADDRESS, namespace=KV_NAMESPACE_DASHBOARD)
        return address.decode() if address else None
    return None


def token_headers() -> dict[str, str]:
    """Returns the HTTP headers with Ray's token, wherever Ray has found that."""
    with _wanted_to("log in to the dashboard and the metrics agent"):
        from ray._private.authentication import http_token_authentication

        return http_token_authentication.get_auth_headers_if_auth_enabled({})
    return {}
