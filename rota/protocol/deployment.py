"""Describes how a cluster was started. Every actor gets this when it is created."""

import os
from collections.abc import Iterator

from msgspec import Struct

from rota.model.cluster.ray_capacity import Autoscaling
from rota.model.settings.site import Settings
from rota.protocol.cluster_folder import NODE_HOME, ClusterFolder, this_host


class Deployment(Struct, frozen=True):
    version: str
    head: str
    home: str  # the cluster folder on the head
    is_personal: bool  # If so, every node uses its own personal folder.
    starter: str  # the user who started the cluster
    is_shared: bool = False
    owns_ray: bool = True
    autoscaling: Autoscaling = Autoscaling()
    has_ray_agents: bool = True  # If not, the head's Ray has no dashboard, and nices no worker.

    @property
    def runs_as_submitters(self) -> bool:
        return self.is_shared and self.starter == "root"

    def home_of(self, host: str) -> ClusterFolder:
        """Returns the cluster folder on a host. It must be called on that host."""
        if host == self.head:
            return ClusterFolder(self.home)
        if path := os.environ.get(NODE_HOME):
            return ClusterFolder(path)
        if self.is_personal and this_host() != self.head:
            return ClusterFolder.personal()
        return ClusterFolder(self.home)

    def ignored_settings(self, settings: Settings) -> Iterator[str]:
        """Yields a note for each setting that has no effect on a cluster of this sort."""
        if settings.access.trusted_users and (self.runs_as_submitters or not self.is_shared):
            yield "access.trusted_users applies only to a --shared cluster that root did not start"

    def join_error(self, version: str) -> str | None:
        """Says why the node on which this is called cannot join the cluster, or returns None."""
        if version != self.version:
            return f"it has rota {version}, and the head has {self.version}"
        if self.runs_as_submitters and os.getuid() != 0:
            return "the cluster runs jobs as their submitters, so Ray must run as root there"
        if self.starter != "root" and os.getuid() == 0:
            return f"Ray runs as root there, but the cluster is {self.starter}'s"
        return None
