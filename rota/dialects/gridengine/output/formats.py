"""Formats times, sizes and group names as `qstat`, `qhost` and `qacct` print them."""

import time
from functools import lru_cache

GIB = 1 << 30
SIZE_UNITS = ("", "K", "M", "G", "T")


def timestamp(moment: float) -> str:
    return _timestamp(int(moment))


@lru_cache(maxsize=1)  # Neighbouring rows often have the same second.
def _timestamp(second: int) -> str:
    return time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(second))


def clock_time(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def rounded_size(amount: float, digits: int = 3) -> str:
    power = min(max(int(amount).bit_length() - 1, 0) // 10, 4)
    return f"{amount / 1024**power:.{digits}f}{SIZE_UNITS[power]}"


def group_name(gid: int | None) -> str:
    import grp

    try:
        return "" if gid is None else grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)
