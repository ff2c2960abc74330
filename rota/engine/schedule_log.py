"""Appends the scheduler's decisions to the file in `scheduler.record`, as lines of JSON."""

from collections.abc import Sequence

import msgspec

from rota.model.units import Moment
from rota.model.views.explanations import Decision


class ScheduleLog:
    """Opens the file anew for each cycle, so that it can be rotated. A failure stops no job."""

    def __init__(self) -> None:
        self.problems: list[str] = []

    def add(self, path: str | None, decisions: Sequence[Decision], now: Moment) -> None:
        if path is None:
            self.problems = []
        if path is None or not decisions:
            return
        rows = [{"cycle": now, **msgspec.structs.asdict(each)} for each in decisions]
        try:
            with open(path, "ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(rows))
        except OSError as error:
            self.problems = [f"cannot write the schedule record {path}: {error.strerror}"]
        else:
            self.problems = []
