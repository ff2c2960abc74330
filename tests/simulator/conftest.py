import csv
import gc
import json
from pathlib import Path
from typing import NamedTuple

import pytest

from rota.cli.main import main


class Outcome(NamedTuple):
    result: dict
    schedule: list[dict]
    notes: str

    def runs(self, job):
        """Returns the start and end of each attempt of a job."""
        rows = (row for row in self.schedule if row["job"] == job and row["start"])
        return sorted({(float(row["start"]), float(row["end"])) for row in rows})


@pytest.fixture
def simulate_tables(capsys):
    """Runs `rota simulate` on two tables, in which a space separates the rows."""

    def simulate(hosts, jobs, config="", *more):
        for name, table in (("hosts.csv", hosts), ("jobs.csv", jobs)):
            Path(name).write_text("\n".join(table.split()))
        Path("rota.yaml").write_text(config)
        files = ["jobs.csv", "--hosts", "hosts.csv", "--config", "rota.yaml"]
        main(["simulate", *files, "--schedule", "schedule.csv", "--json", *more])
        printed, notes = capsys.readouterr()
        assert printed, notes
        schedule = list(csv.DictReader(Path("schedule.csv").read_text().splitlines()))
        return Outcome(json.loads(printed), schedule, notes)

    thresholds = gc.get_threshold()
    yield simulate
    gc.unfreeze()  # The command tunes the collector for a process of its own.
    gc.set_threshold(*thresholds)
