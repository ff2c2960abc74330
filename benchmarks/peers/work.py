"""The job that every peer is given."""

import sys
import tempfile
import time
from pathlib import Path

TASK_ID = "${1:-${SGE_TASK_ID:-${SLURM_ARRAY_TASK_ID:-$ROTA_TASK_ID}}}"
STALL_SECONDS = 120


class Work:
    """A fresh job script. Each run of it appends one line, its mark, to a shared file."""

    def __init__(self, mark: str = TASK_ID, first: str = "") -> None:
        folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
        self.script, self.marks = folder / "job.sh", folder / "marks"
        self.script.write_text(f'#!/bin/sh\n{first}\necho "{mark}" >>"{self.marks}"\n')
        self.script.chmod(0o755)
        self.marks.touch()

    def await_marks(self, count: int) -> float:
        """Gives the time of the last mark, which does not depend on how often it looks."""
        seen, progress = 0, time.monotonic()
        with self.marks.open("rb") as marks:
            while seen < count:
                time.sleep(0.05)
                if new := marks.read().count(b"\n"):
                    seen, progress = seen + new, time.monotonic()
                elif time.monotonic() - progress > STALL_SECONDS:
                    sys.exit(f"stalled after {seen} of {count} tasks")
        return self.marks.stat().st_mtime

    def verify(self, count: int) -> None:
        if sorted(self.marks.read_text().splitlines()) != sorted(map(str, range(1, count + 1))):
            sys.exit(f"tasks 1 to {count} did not each run exactly once")
