"""Sets up the Python process of a command such as `qstat` or `squeue`, which ends in moments."""

import atexit
import gc
import os
import sys
from io import TextIOWrapper


def prepare_process() -> None:
    gc.set_threshold(100_000)  # A long listing makes many objects, and no reference cycles.
    atexit.register(gc.freeze)  # Collecting at exit would take an eighth of a short command's time.
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A job's name may be in any alphabet.


def discard_output() -> None:
    """Points a closed pipe's descriptor at /dev/null, so that the flush at exit does not fail."""
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), 1)
