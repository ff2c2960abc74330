"""Collects the changes and host orders that the parts of the state machine produce."""

from rota.model.messages.host_orders import HostOrder
from rota.model.messages.store_changes import Changes


class Outbox:
    def __init__(self) -> None:
        self.changes = Changes()

    def order(self, host: str, order: HostOrder) -> None:
        self.changes.orders.setdefault(host, []).append(order)

    def take(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes
