"""Counts up to its argument at ten numbers a second, and saves a checkpoint on SIGUSR2."""

import os
import signal
import sys
import time
from pathlib import Path

saved = Path(os.environ["ROTA_CHECKPOINT_DIR"], "count")
count = int(saved.read_text()) if saved.exists() else 0


def save(*_):
    saved.with_suffix(".new").write_text(str(count))
    saved.with_suffix(".new").replace(saved)


signal.signal(signal.SIGUSR2, save)
print(f"on {os.environ['ROTA_HOST']} from {count}", flush=True)
while count < int(sys.argv[1]):
    time.sleep(0.1)
    count += 1
print(f"reached {count}")
