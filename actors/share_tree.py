"""Defines the share-tree actor, which computes decayed usage outside the scheduler's event loop."""

import os

from rota.actors import local_calls, registry
from rota.engine import clock
from rota.engine.background_tasks import in_background
from rota.model.cluster.usage import Usage
from rota.model.messages.events import DecayedUsage
from rota.model.settings.ordering import ShareSettings
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.deployment import Deployment
from rota.store.decayed_usage_cache import UsageLedger


class ShareTree:
    def __init__(self, deployment: Deployment) -> None:
        home = ClusterFolder(deployment.home)
        registry.start_log(home, "share-tree")
        self._ledger = UsageLedger(home.store)
        in_background(local_calls.listen(self, deployment, registry.SHARE_TREE))

    def __repr__(self) -> str:
        return "rota share tree"

    async def decayed_usage(
        self, number: int, settings: ShareSettings, samples: dict[int, Usage]
    ) -> DecayedUsage:
        """`samples` has the running totals of attempts, so a repeated message adds nothing."""
        return DecayedUsage(number, self._ledger.usage(settings, samples, *clock.read()))

    async def pid(self) -> int:
        return os.getpid()
