"""Finds the processes that handle a signal, so that a warning does not kill the rest."""

import time

from rota.node import processes
from rota.node.processes import Process

_START_UP_CPU = 0.2  # Getting from a fork to an exec takes fewer CPU seconds, even in a slow VM.
_LONGEST_WAIT, _PAUSE = 1.0, 0.002


def expecting(tree: list[Process], number: int, *, else_exit_traps: bool = False) -> list[Process]:
    """Returns the processes that expect a signal, and will still do so when it arrives.

    A child shows its parent's handlers until it execs, and then dies of the same signal. So a
    process that has only just started is judged once it has slept, or worked for a moment.

    With an EXIT trap, bash has a handler for every fatal signal, but only to run the trap and exit.
    Such shells count only with `else_exit_traps`, and only if no other process does.
    """
    give_up_at = time.monotonic() + _LONGEST_WAIT
    started = [_after_start_up(each, give_up_at) for each in tree if each.expects(number)]
    ready = [each for each in started if each and each.expects(number)]
    surely_ready = [each for each in ready if not each.is_shell_with_exit_trap]
    return surely_ready or (ready if else_exit_traps else [])


def _after_start_up(process: Process, give_up_at: float) -> Process | None:
    while process.state in (b"R", b"D") and time.monotonic() < give_up_at:
        if process.user_cpu + process.system_cpu >= _START_UP_CPU:
            break
        time.sleep(_PAUSE)
        if (later := processes.find_again(process.identity)) is None:
            return None
        process = later
    return process
