"""Stands in for a training run. It saves its step when it is preempted, and goes on from there."""

import os
import signal
import sys
import time
from pathlib import Path

checkpoint = Path(f"step-{os.environ['ROTA_JOB_ID']}-{os.environ.get('ROTA_TASK_ID', '')}")
step = int(checkpoint.read_text()) if checkpoint.exists() else 0


def save(*_):
    checkpoint.write_text(str(step))
    print(f"saved step {step}")
    sys.exit()


signal.signal(signal.SIGTERM, save)
print(f"training on GPU {os.environ['CUDA_VISIBLE_DEVICES']} from step {step}")
while step < 6000:
    time.sleep(0.1)
    step += 1
