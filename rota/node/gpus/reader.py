"""Runs the process that reads a host's GPUs once, and prints the reading.

The driver's library is never loaded into a process that lasts. It can hang or crash with its card,
it would stand in the way of a reset, and after an upgrade it would no longer be what jobs load.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

from msgspec import DecodeError, msgpack

from rota.node.gpus.devices import Reading
from rota.node.python_commands import python_command

TIMEOUT = 30
_IN_CUDA_ORDER = "--cuda-order"


def command() -> list[str]:
    return python_command(__name__)


def decode(output: bytes) -> Reading:
    try:
        return msgpack.decode(output, type=Reading)
    except DecodeError:
        return Reading(failure="the GPU driver hangs or crashes when it is asked")


def read_gpus(*, in_cuda_order: bool = False) -> Reading:
    """Blocks for as long as the driver does. The keeper uses its `GpuInventory` instead."""
    words = [*command(), _IN_CUDA_ORDER] if in_cuda_order else command()
    variables = {key: os.environ[key] for key in os.environ if key != "CUDA_VISIBLE_DEVICES"}
    return decode(subprocess.run(words, env=variables, stdout=subprocess.PIPE).stdout)


def main() -> None:
    from rota.node.gpus import amd, nvidia  # Only this process needs NVML.

    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(TIMEOUT)
    reading = nvidia.read(Path("/"))
    if reading.has_no_driver:  # Beside NVIDIA's cards, one of AMD's is the processor's graphics.
        reading = amd.read(Path("/"))
    elif _IN_CUDA_ORDER in sys.argv and len({gpu.type for gpu in reading.gpus}) > 1:
        reading = nvidia.in_cuda_order(reading)
    sys.stdout.buffer.write(msgpack.encode(reading))
