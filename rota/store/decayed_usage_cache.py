"""Keeps each account's decayed usage up to date from the accounting records.

The ledger's own file is only a cache. It names the last record that it covers, so whatever is
lost in a crash is charged again from the records, and nothing is charged twice.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from zlib import crc32

from msgspec import DecodeError, msgpack

from rota.model.clock_changes import Clock
from rota.model.cluster.usage import Usage
from rota.model.settings.ordering import ShareSettings
from rota.model.units import Moment, Seconds
from rota.model.users import Account
from rota.policies.order.usage_decay import Ledger, remaining
from rota.store.queries import accounting
from rota.store.reader import read_transaction

_SAVE_INTERVAL: Seconds = 60.0
_CHECKSUM_SIZE = 4  # The file starts with a checksum. If that is wrong, the ledger is rebuilt.


class UsageLedger:
    def __init__(self, store: str) -> None:
        self._store = store
        self._path = f"{store}.ledger"
        try:
            with open(self._path, "rb") as file:
                stored, body = file.read(_CHECKSUM_SIZE), file.read()
            is_intact = stored == crc32(body).to_bytes(_CHECKSUM_SIZE)
            self._ledger = msgpack.decode(body, type=Ledger) if is_intact else Ledger()
        except (FileNotFoundError, DecodeError):
            self._ledger = Ledger()
        self._saved_at = self._ledger.at

    def usage(
        self, settings: ShareSettings, samples: Mapping[int, Usage], now: Moment, clock: Clock
    ) -> dict[Account, float]:
        """Returns each account's usage so far, including that of running tasks."""
        half_life = settings.half_life
        with read_transaction(self._store) as database:
            last = accounting.last_record(database)
            pruned = accounting.pruned(database)
            # The store may be an older copy, or records may have been pruned before they were read.
            if not pruned.through <= self._ledger.through <= last:
                self._ledger = Ledger(pruned.at, 0, pruned.usage, pruned.resets)
            ledger = self._ledger
            is_rebuilt, jump = ledger.clock == Clock(), ledger.follow_clock(clock)
            # A record that the ledger has not seen cannot have ended long before its last update.
            last_update = 0.0 if is_rebuilt else min(ledger.at, now)
            ledger.advance(now, half_life)
            for account, moment in accounting.resets(database).items():
                ledger.reset(account, moment)
            for holding in accounting.allocations_where(database, "number > ?", [ledger.through]):
                ledger.charge(holding.ending_between(last_update, now), half_life)
            ledger.through = last

            with_running = Ledger(now, last, dict(ledger.usage), ledger.resets)
            for holding in accounting.running_allocations(database, samples, now):
                with_running.charge(holding, half_life)

        if jump or is_rebuilt or abs(now - self._saved_at) >= _SAVE_INTERVAL:
            self._save()
        usage = with_running.weighted(settings.usage)
        for each in settings.earlier_usage:
            account = each.user, each.project or ""
            if ledger.resets.get(account, 0.0) <= each.at:
                left = each.usage * remaining(now - each.at, half_life)
                usage[account] = usage.get(account, 0.0) + left
        return usage

    def _save(self) -> None:
        with suppress(OSError):
            with open(f"{self._path}.new", "wb") as file:
                body = msgpack.encode(self._ledger)
                file.write(crc32(body).to_bytes(_CHECKSUM_SIZE) + body)
            os.replace(file.name, self._path)
        self._saved_at = self._ledger.at
