"""Getting a cluster's folder ready, in the process that starts the cluster."""

import time
from contextlib import closing

from rota.model.changes import Changes
from rota.model.settings import Settings
from rota.node.spool import Spool
from rota.protocol.home import Home, this_host
from rota.store import schema
from rota.store.writer import Store


def prepare(home: Home, settings: Settings | None) -> None:
    """Opening the store here shows its faults to the user, and not in a daemon's log."""
    Spool(home, this_host()).prepare()
    schema.create(home.store)
    with closing(Store(home.store)) as store:
        store.commit(Changes(settings=settings), {}, time.time())
