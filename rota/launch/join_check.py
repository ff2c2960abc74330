"""What a head leaves in Ray's key-value store, and what a machine checks there before it joins."""

from msgspec import DecodeError, json
from ray._common.usage.usage_lib import get_cluster_metadata
from ray._private.utils import compute_version_info
from ray._raylet import GcsClient  # type: ignore[attr-defined]
from ray.exceptions import AuthenticationError, RayError

import rota
from rota.launch.host_address import is_listening
from rota.launch.start_options import Plan
from rota.model.errors import Refused, Unreachable
from rota.protocol.deployment import Deployment

_KEY, _NAMESPACE = b"deployment", b"rota"


class Greeter:
    def __init__(self, address: str) -> None:
        self._address = address
        if not is_listening(address):
            raise Unreachable(f"no Ray answers at {address}")
        try:
            self._client = GcsClient(address=address)
            metadata = get_cluster_metadata(self._client) or {}
        except AuthenticationError:
            raise Refused(f"the Ray at {address} does not take this machine's token") from None
        except RayError as error:
            raise Unreachable(
                f"no Ray answers at {address}: {str(error).splitlines()[0]}"
            ) from None

        theirs = metadata.get("ray_version"), metadata.get("python_version")
        if theirs != (ours := compute_version_info()):  # type: ignore[no-untyped-call]
            raise Refused(
                "the versions differ: this machine has Ray {} on Python {}, "
                "and the head Ray {} on Python {}".format(*ours, *theirs)
            )

    def post(self, deployment: Deployment) -> None:
        self._client.internal_kv_put(_KEY, json.encode(deployment), True, _NAMESPACE)

    def posted(self) -> Deployment | None:
        if (found := self._client.internal_kv_get(_KEY, _NAMESPACE)) is None:
            return None
        try:
            return json.decode(found, type=Deployment)
        except DecodeError:
            version = json.decode(found).get("version")
            raise Refused(
                f"this machine has rota {rota.__version__}, and the head {version}"
            ) from None

    def check_fit(self, plan: Plan) -> None:
        if (deployment := self.posted()) is None:
            raise Unreachable(f"the Ray at {self._address} has no rota on it")
        objection = deployment.objection(rota.__version__)
        if objection is None and deployment.is_shared != plan.is_shared:
            objection = "the cluster is shared, so add" if deployment.is_shared else "leave out"
            objection += " --shared"
        if objection is not None:
            raise Refused(f"this machine cannot join {self._address}: {objection}")
