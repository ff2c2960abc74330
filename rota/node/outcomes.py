"""A shepherd's result as a report, with its cause in words."""

import signal
import time
from typing import TYPE_CHECKING

from rota.model.attempts import Usage
from rota.model.jobs import Cause
from rota.model.orders import Start
from rota.model.reports import SETUP_FAILED, Ended
from rota.model.units import Moment, format_duration

if TYPE_CHECKING:
    from rota.node.notes import Result


def ended(order: Start, result: "Result") -> Ended:
    usage = Usage(result["user_cpu"], result["system_cpu"], result["max_rss"])
    return Ended(
        order.attempt,
        result["started_at"],
        result["ended_at"],
        result["exit_code"],
        usage,
        _cause(order, result),
    )


def shepherd_lost(order: Start, started_at: Moment) -> Ended:
    cause = Cause("shepherd_lost", "the rota process that watched over it died")
    return Ended(order.attempt, started_at, max(time.time(), started_at), None, Usage(), cause)


def not_started(order: Start, why: str) -> Ended:
    now = time.time()
    return Ended(order.attempt, now, now, None, Usage(), Cause(SETUP_FAILED, why))


def _cause(order: Start, result: "Result") -> Cause | None:
    reason = result["reason"]
    if reason == "time_limit":
        limit = format_duration(order.time_limit or 0, exact=True)
        return Cause(reason, f"it reached its time limit of {limit}; ask for more with --time")
    if reason is not None:
        return Cause(reason, result["detail"])
    if (number := result["signal"]) is not None:
        return Cause("signal", f"it was killed by signal {number} ({signal.strsignal(number)})")
    return None
