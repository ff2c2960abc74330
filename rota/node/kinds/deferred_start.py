"""A task that has its host ahead of time, and starts on the second by that host's clock."""

import time

from rota.model.jobs import kinds
from rota.model.messages.host_reports import MISSED
from rota.model.units import format_duration, format_moment
from rota.node.kinds.base import Brief, Kind, Verdict

_LONGEST_SLEEP = 1.0  # the clock may be set meanwhile


class Deferral(Kind):
    def __init__(self, brief: Brief, terms: kinds.Deferral) -> None:
        super().__init__(brief)
        self._terms = terms

    def before(self) -> None:
        terms = self._terms
        if terms.is_over:
            return
        while (left := terms.at - time.time()) > 0:
            time.sleep(min(left, _LONGEST_SLEEP))
        if -left > terms.window:
            late = f"{self.brief.host} was ready {format_duration(-left)} later"
            raise Verdict(
                MISSED,
                f"it was to start at {format_moment(terms.at)}, and {late}; "
                "release it to run it late",
            )
