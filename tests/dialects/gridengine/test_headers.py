"""Job headers and command lines as people write them, with what Grid Engine 8.1.9 made of each."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ENTRIES = list(
    map(json.loads, Path(__file__).with_name("directives.jsonl").read_text().splitlines())
)
FIELDS = {
    "name": "job_name", "merge": "merge", "stdout": "stdout_path_list", "shell": "shell_list",
    "stderr": "stderr_path_list", "hard": "hard resource_list", "queues": "hard_queue_list",
    "pe": "parallel environment", "tasks": "job-array tasks", "mail": "mail_options",
    "hold_jid": "jid_predecessor_list (req)", "priority": "priority",
}  # fmt: skip


def verify(number):
    entry, folder = ENTRIES[number], Path(str(number))
    folder.mkdir()
    is_script = entry["kind"] == "script"
    (folder / "job.sh").write_bytes((entry["text"] if is_script else "true").encode())
    line = "qsub -verify job.sh" if is_script else entry["text"].replace("qsub", "qsub -verify", 1)
    return subprocess.run(
        ["sh", "-c", line], cwd=folder, capture_output=True, text=True, env=os.environ
    )


@pytest.mark.slow
def test_what_grid_engine_took_is_taken_alike_and_many_more(on_path):
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(verify, range(len(ENTRIES))))

    for entry, done in zip(ENTRIES, answers, strict=True):
        assert "Traceback" not in done.stderr
        assert done.returncode == 0 or done.stderr
        if entry["gridengine"] == "accepted":
            assert done.returncode == 0, (entry, done.stderr)
            shown = dict(re.findall(r"^([^:\n]+): +(?:NONE:)*(.*)$", done.stdout, re.MULTILINE))
            found = {key: shown[line] for key, line in FIELDS.items() if line in shown}
            if entry["kind"] == "script" and found["name"] == "job.sh":
                del found["name"]
            assert found == entry.get("parsed", found)

    others = [
        done
        for entry, done in zip(ENTRIES, answers, strict=True)
        if entry["gridengine"] != "accepted"
    ]
    assert (sum(done.returncode == 0 for done in others), len(others)) == (29, 81)
