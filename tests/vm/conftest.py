from contextlib import closing

import pytest

from tests.vm.machine import Qemu, UserModeLinux


def boot(kind, folder):
    with closing(kind(folder)) as machine:
        machine.set_up()
        yield machine


@pytest.fixture
def vm(tmp_path):
    yield from boot(UserModeLinux, tmp_path)


@pytest.fixture
def vm_with_numa(tmp_path):
    yield from boot(Qemu, tmp_path)
