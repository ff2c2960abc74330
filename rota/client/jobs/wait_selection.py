"""Chooses the jobs for `rota wait --mine`, `--user` and `--name`.

A job may end before the wait begins, and its failure must not be missed. So, like a shell's `wait`,
the command covers the jobs that no earlier wait with the same selectors has reported.
"""

import json
import os
from contextlib import suppress
from hashlib import blake2b

from rota.client.record import Fields, Record
from rota.model.errors import NotFound
from rota.protocol.cluster_folder import state_folder, this_host
from rota.protocol.connection import GatewayClient

_TOO_OLD = 86400.0  # A job that ended this long before the others were submitted is left out.


class UnreportedJobs:
    def __init__(self, gateway: GatewayClient, select: Fields) -> None:
        self._gateway, self._select = gateway, select
        caller = gateway.user if gateway.is_remote else this_host()
        key = json.dumps([gateway.location, caller, select], sort_keys=True).encode()
        name = blake2b(key, digest_size=12).hexdigest()
        self._path = os.path.join(state_folder(), ".waits", name)
        # The latest wait reported the jobs that ended between these two times.
        self._since = self._until = 0.0
        with suppress(OSError, ValueError), open(self._path) as file:
            self._since, self._until = json.load(file)

    def jobs(self) -> list[Fields]:
        """Returns the unreported jobs or, if there are none, those of the latest wait again."""
        if found := self._ended_after(self._until):
            self._since = self._until
        else:
            found = self._ended_after(self._since)
        if found:
            unfinished = [job["submitted_at"] for job in found if job["ended_at"] is None]
            began = min(unfinished, default=found[-1]["submitted_at"])
            found = [job for job in found if (job["ended_at"] or began) > began - _TOO_OLD]

        by_id = {job["id"]: job for job in found}
        for name in self._select["names"]:  # The latest job of each name is always included.
            select = self._select | {"names": [name], "all": True}
            if not (named := self._gateway.query("jobs", select=select)):
                raise NotFound(f'there is no job named "{name}"')
            by_id.setdefault(named[-1]["id"], named[-1])
        if not by_id and self._select["users"]:
            raise NotFound(f"there is no job of {', '.join(self._select['users'])}")
        return list(by_id.values())

    def mark_reported(self, records: list[Record]) -> None:
        """If the file cannot be written, the only effect is that the next wait reports them too."""
        ends = [record.ended_at or 0.0 for record in records]
        # A job that was submitted during the wait may have ended already, and was not reported.
        newest = max((record.submitted_at for record in records), default=0.0)
        later = (job for job in self._ended_after(self._until) if job["submitted_at"] > newest)
        until = min([max([self._until, *ends]), *(job["submitted_at"] for job in later)])
        with suppress(OSError):
            os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
            with open(self._path, "w") as file:
                json.dump([self._since, until], file)

    def _ended_after(self, moment: float) -> list[Fields]:
        """Lists the jobs that ended after a moment or are unfinished, in order of their ids."""
        select = self._select | {"all": True, "ended_after": moment}
        return list(self._gateway.query("jobs", select=select))
