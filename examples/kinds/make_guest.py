"""Writes an x86 disk image that prints a greeting on the serial port, spins for 2 s and resets."""

import sys
from pathlib import Path

CODE = bytes.fromhex(
    "31c0 8ed8 fb"  # address memory from 0, and let the clock tick
    "be287c baf803"  # the text, and the serial port
    "ac 84c0 7403 ee ebf8"  # send each byte, up to a zero
    "8b1e6c04"  # note the clock
    "a16c04 29d8 3c24 72f7"  # look at it until 36 ticks, or two seconds, have passed
    "baf90c b006 ee f4f4"  # reset the machine, which ends the job
)
TEXT = b"hello from the guest\n\0"

sector = (CODE + TEXT).ljust(510, b"\0") + b"\x55\xaa"
Path(sys.argv[1]).write_bytes(sector.ljust(1 << 20, b"\0"))
