"""Running one seed, on a store in memory if there is room for one."""

import os
import tempfile

from tests.faults.world import World

_FOLDER = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def play(seed):
    with tempfile.TemporaryDirectory(prefix="rota-faults-", dir=_FOLDER) as folder:
        world = World(seed, folder)
        world.run()
    return world
