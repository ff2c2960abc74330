"""The share-tree actor: each user's decayed usage, worked out away from the scheduler's loop."""

import os
import time

from rota.actors import directory
from rota.model.events import Standing
from rota.model.units import Seconds
from rota.protocol.home import Home
from rota.store.ledger import UsageLedger


class ShareTree:
    def __init__(self, home: str) -> None:
        directory.start_log(Home(home), "share-tree")
        self._ledger = UsageLedger(Home(home).store)

    def __repr__(self) -> str:
        return "rota share tree"

    async def standing(self, half_life: Seconds) -> Standing:
        return self._ledger.standing(time.time(), half_life)

    async def pid(self) -> int:
        return os.getpid()
