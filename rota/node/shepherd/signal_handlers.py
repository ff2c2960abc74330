"""Which of a task's processes are ready for a signal that would end the others."""

import time

from rota.node import processes
from rota.node.processes import Process

_START_UP_CPU = 0.02  # seconds; the way from a fork to an exec takes far less
_LONGEST_WAIT, _PAUSE = 1.0, 0.002


def among(family: list[Process], number: int, *, else_exit_traps: bool = False) -> list[Process]:
    """Those that expect a signal, and will still do so when it arrives.

    A child shows its parent's handlers until it execs, and then dies of the same signal. So a
    process that has only just begun is judged once it has slept, or worked for a moment.

    With an EXIT trap, bash has a handler for every fatal signal, but only to die tidily. Such
    shells count only with `else_exit_traps`, and only if no other process does.
    """
    give_up_at = time.monotonic() + _LONGEST_WAIT
    settled = [_settled(each, give_up_at) for each in family if each.expects(number)]
    ready = [each for each in settled if each and each.expects(number)]
    surely_ready = [each for each in ready if not each.is_shell_with_exit_trap]
    return surely_ready or (ready if else_exit_traps else [])


def _settled(process: Process, give_up_at: float) -> Process | None:
    while (
        process.state in (b"R", b"D")
        and process.user_cpu + process.system_cpu < _START_UP_CPU
        and time.monotonic() < give_up_at
    ):
        time.sleep(_PAUSE)
        if (later := processes.find_again(process.identity)) is None:
            return None
        process = later
    return process
