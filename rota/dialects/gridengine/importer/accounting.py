"""What an `accounting` file says of past usage, and of the job ids that are taken."""

import lzma
import math
import zlib
from contextlib import ExitStack
from typing import NamedTuple

from rota.dialects.gridengine.importer.settings_builder import Tree
from rota.model.errors import Invalid
from rota.model.units import Moment, Seconds
from rota.simulator.trace_files import Malformed, accounted_job, numbered_lines


class Past(NamedTuple):
    last_job: int
    usage: list[Tree]


def read_accounting(path: str, half_life: Seconds) -> Past:
    """Slot seconds by user and project, as decayed when the last job ended."""
    rate = math.log(2) / half_life
    accounts: dict[tuple[str, str], tuple[float, Moment]] = {}
    last_job = number = 0
    try:
        with ExitStack() as stack:
            for number, line in numbered_lines(path, stack):  # noqa: B007
                if line.startswith("#") or (record := accounted_job(line)) is None:
                    continue
                job, start = record
                last_job = max(last_job, job.number[0])
                if job.run <= 0 or job.cpus <= 0:
                    continue
                account, end = (job.user, job.project or ""), start + job.run
                before, then = accounts.get(account, (0.0, end))
                # The first seconds of a long job have faded by its end.
                used = -job.cpus * math.expm1(-rate * job.run) / rate
                at = max(then, end)
                total = before * math.exp(rate * (then - at)) + used * math.exp(rate * (end - at))
                accounts[account] = total, at
    except Malformed as error:
        raise Invalid(f"{path}:{number}: {error}") from None
    except (EOFError, lzma.LZMAError, zlib.error) as error:
        raise Invalid(f"cannot read {path}: {error}") from None

    latest = max((at for _, at in accounts.values()), default=0.0)
    usage = [
        {"user": user, "project": project or None, "usage": left, "at": round(latest)}
        for (user, project), (total, at) in sorted(accounts.items())
        if (left := round(total * math.exp(rate * (at - latest)), 1))
    ]
    return Past(last_job, usage)
