"""Runs the tests of `tests/node` on a real systemd, with cgroups of version 2."""

import shlex

import pytest

from tests.support.waiting import until
from tests.vm.setups import (
    root_in_the_shipped_unit,
    run_tests,
    start_task,
    user_with_a_session,
    user_with_no_session,
)

pytestmark = pytest.mark.timeout(3600)
AS_BOB = "setpriv --reuid bob --regid bob --init-groups --reset-env"
CGROUP_TESTS = "tests/node/confine/test_cgroups_v2.py"
WITHOUT_CPUSETS = {"memory", "swap", "processes", "cpu_weights", "freeze", "kill"}


def is_alive(vm, task):
    return vm.run(f"kill -0 {task['pid']}", check=False).returncode == 0


@pytest.mark.quick_vm
def test_the_unit_holds_its_tasks_in_cgroups_through_a_restart(vm):
    task = start_task(vm, root_in_the_shipped_unit)
    assert set(task["enforced"]) == WITHOUT_CPUSETS | {"gpus"}
    assert task["cgroup"].startswith("/system.slice/rota.service/rota-")

    # This restarts the unit.
    gpu_tests = "tests/node/confine/test_gpu_access.py"
    report = run_tests(vm, root_in_the_shipped_unit, CGROUP_TESTS, gpu_tests)
    assert " 1 skipped" in report  # the test of cpusets
    assert vm.run(f"cat /sys/fs/cgroup{task['cgroup']}/memory.max").stdout == f"{96 << 20}\n"
    assert is_alive(vm, task)
    # The keeper may remove a dead task's cgroup while systemd is still reading it. Before version
    # 258, systemd reports that as an error, though it goes on to signal all the other processes.
    killing = vm.run("systemctl kill --signal=KILL rota", check=False)
    assert killing.returncode == 0 or "No such device" in killing.stderr, killing.stderr
    until(lambda: not is_alive(vm, task))


@pytest.mark.quick_vm
def test_each_other_way_to_start_gets_cgroups_or_is_told_how_to(vm):
    task = start_task(vm, user_with_a_session)
    assert set(task["enforced"]) == WITHOUT_CPUSETS
    assert "/user@1000.service/" in task["cgroup"]

    # ada has logged out. systemd stops the scopes of a user who has no session left.
    vm.run("true", user="bob")
    until(lambda: vm.run("systemctl is-active user@1001", check=False).returncode)
    assert is_alive(vm, task)
    vm.run(f"kill {task['pid']}")
    until(lambda: vm.run("systemctl is-active user@1000", check=False).returncode)

    logged_in_root = start_task(vm, lambda vm, line: vm.run(line).stdout)
    assert set(logged_in_root["enforced"]) == WITHOUT_CPUSETS | {"gpus"}

    # bob's systemd is running, but it would stop with his own last session.
    vm.run("systemctl start user@1001")
    task = start_task(vm, lambda vm, line: vm.run(f"{AS_BOB} sh -c {shlex.quote(line)}").stdout)
    assert (task["enforced"], "su or sudo" in task["remedies"][0]) == ([], True)

    limited = "systemd-run --quiet --scope --property=MemoryMax=1G sh -c"
    task = start_task(vm, lambda vm, line: vm.run(f"{limited} {shlex.quote(line)}").stdout)
    assert (task["enforced"], "Delegate=yes" in task["remedies"][0]) == ([], True)

    task = start_task(vm, user_with_no_session)
    assert (task["enforced"], is_alive(vm, task)) == ([], True)
    assert "start rota from a login session" in task["remedies"][0]

    # A unit like this could not be started again while its tasks had cgroups.
    task = start_task(vm, root_in_the_shipped_unit, directive="ExecStart")
    assert (task["enforced"], "ExecStartPost" in task["remedies"][0]) == ([], True)


@pytest.mark.parametrize(
    "setup", [root_in_the_shipped_unit, user_with_a_session, user_with_no_session]
)
def test_the_node_tests_pass(vm, setup):
    report = run_tests(vm, setup, "tests/node")
    assert ("cannot have cgroups" in report) == (setup is user_with_no_session)


def test_bound_tasks_get_cpusets_in_one_numa_node(vm_with_numa):
    vm, bound = vm_with_numa, [CGROUP_TESTS, "-k", "bound"]
    assert "1 passed" in run_tests(vm, root_in_the_shipped_unit, *bound)

    (remedy,) = start_task(vm, user_with_a_session)["remedies"]
    setting = remedy.removeprefix("have root give user@.service the setting ")
    vm.write("/etc/systemd/system/user@.service.d/rota.conf", f"[Service]\n{setting}\n")
    vm.run("systemctl daemon-reload; systemctl restart user@1000")
    assert "1 passed" in run_tests(vm, user_with_a_session, *bound)
