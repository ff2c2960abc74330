"""Python's garbage collector in the scheduler, where a full pass over a large backlog takes long.

Jobs, attempts and their places in line hold no cycles once they have left, so they need no pass.
What lasts is therefore frozen out of the collector's sight, and only new settings, which leave
cycles behind, bring a full pass.
"""

import gc

_NEW_OBJECTS = 20_000
_NEVER = 2**30


def take_over() -> None:
    gc.set_threshold(_NEW_OBJECTS, 10, _NEVER)


def tidy(*, thoroughly: bool = False) -> None:
    if thoroughly:
        gc.collect()
