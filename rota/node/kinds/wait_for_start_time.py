"""Holds a task that was sent to its host early until its exact start time, by that host's clock."""

import time

from rota.model.jobs import kinds
from rota.model.messages.host_reports import MISSED_DEFERRAL
from rota.model.units import format_duration, format_moment
from rota.node.kinds.base import Kind
from rota.node.kinds.command_process import StepFailure

_LONGEST_SLEEP = 1.0  # The clock may be changed while we sleep.


class Deferral(Kind[kinds.Deferral]):
    def before(self) -> None:
        if self.options.is_waived:
            return
        while (left := self.options.at - time.time()) > 0:
            time.sleep(min(left, _LONGEST_SLEEP))
        if -left > self.options.window:
            planned = f"it was to start at {format_moment(self.options.at)}"
            late = f"{self.input.host} was ready {format_duration(-left)} later"
            raise StepFailure(MISSED_DEFERRAL, f"{planned}, and {late}; release it to run it late")
