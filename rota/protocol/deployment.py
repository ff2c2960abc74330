"""What every actor is told of its cluster."""

import os
from collections.abc import Iterator

from msgspec import Struct

from rota.model.cluster.ray_capacity import Autoscaling
from rota.model.settings.site import Settings
from rota.protocol.cluster_folder import NODE_HOME, Home, this_host


class Deployment(Struct, frozen=True):
    version: str
    head: str
    home: str  # on the head
    is_personal: bool  # so every node uses its own personal folder
    starter: str
    is_shared: bool = False
    owns_ray: bool = True
    autoscaling: Autoscaling = Autoscaling()

    @property
    def runs_as_submitters(self) -> bool:
        return self.is_shared and self.starter == "root"

    def home_of(self, host: str) -> Home:
        """The cluster's folder on a host. Call it there."""
        if host == self.head:
            return Home(self.home)
        if path := os.environ.get(NODE_HOME):
            return Home(path)
        return Home.personal() if self.is_personal and this_host() != self.head else Home(self.home)

    def unheeded(self, settings: Settings) -> Iterator[str]:
        if settings.access.trusted_users and (self.runs_as_submitters or not self.is_shared):
            yield "access.trusted_users counts only on a --shared cluster that is not root's"

    def objection(self, version: str) -> str | None:
        """Why the node where this is called cannot be one of the cluster's."""
        if version != self.version:
            return f"it has rota {version}, and the head has {self.version}"
        if self.runs_as_submitters and os.getuid() != 0:
            return "the cluster runs jobs as their submitters, so Ray must run as root there"
        if self.starter != "root" and os.getuid() == 0:
            return f"Ray runs as root there, but the cluster is {self.starter}'s"
        return None
