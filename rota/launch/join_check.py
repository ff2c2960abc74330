"""Publishes the deployment in Ray's key-value store, and checks it before a machine joins."""

import sys

import ray
from msgspec import DecodeError, json
from ray.exceptions import AuthenticationError, RayError

import rota
from rota.capacity import private_ray_api
from rota.launch.host_address import is_listening
from rota.launch.start_options import StartOptions
from rota.model.errors import Refused, Unreachable
from rota.protocol.deployment import Deployment

_KEY, _NAMESPACE = b"deployment", b"rota"


class RayHead:
    """A connection to the head of a Ray cluster that has this machine's Ray and Python versions."""

    def __init__(self, address: str) -> None:
        self._address = address
        if not is_listening(address):
            raise Unreachable(f"no Ray answers at {address}")
        try:
            self._client = private_ray_api.connect_to_head(address)
            theirs = private_ray_api.versions_of_head(self._client)
        except AuthenticationError:
            raise Refused(f"the Ray at {address} does not take this machine's token") from None
        except RayError as error:
            reason = str(error).splitlines()[0]
            raise Unreachable(f"no Ray answers at {address}: {reason}") from None

        ours = ray.__version__, ".".join(map(str, sys.version_info[:3]))
        if theirs != ours:
            raise Refused(
                "the versions differ: this machine has Ray {} on Python {}, "
                "and the head Ray {} on Python {}".format(*ours, *theirs)
            )

    def publish_deployment(self, deployment: Deployment) -> None:
        self._client.internal_kv_put(_KEY, json.encode(deployment), True, _NAMESPACE)

    def read_deployment(self) -> Deployment | None:
        if (found := self._client.internal_kv_get(_KEY, _NAMESPACE)) is None:
            return None
        try:
            return json.decode(found, type=Deployment)
        except DecodeError:
            ours, theirs = rota.__version__, json.decode(found).get("version")
            raise Refused(f"this machine has rota {ours}, and the head {theirs}") from None

    def check_can_join(self, plan: StartOptions) -> None:
        if (deployment := self.read_deployment()) is None:
            raise Unreachable(f"the Ray at {self._address} has no rota on it")
        problem = deployment.join_error(rota.__version__)
        if problem is None and deployment.is_shared != plan.is_shared:
            advice = "the cluster is shared, so add" if deployment.is_shared else "leave out"
            problem = f"{advice} --shared"
        if problem is not None:
            raise Refused(f"this machine cannot join {self._address}: {problem}")
