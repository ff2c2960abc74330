"""Runs a whole cluster from the shipped unit. It only offers more CPUs than the VM has."""

import json

import pytest

from tests.support.waiting import until
from tests.vm.setups import UNIT, install_unit


@pytest.mark.timeout(3600)
def test_jobs_outlive_a_stop_and_a_restart_and_are_accounted_for_after_a_reboot(vm):
    def as_ada(line):
        return vm.run(line, user="ada").stdout.strip()

    def submit(name, options=""):
        """The job waits on a pipe, since one that polls would take half of the VM's only core."""
        wait = f"echo $$ >>{name}.started; read line <{name}.pipe"
        return as_ada(f"mkfifo {name}.pipe; rota submit --memory 64M {options} --shell '{wait}'")

    def show(job):
        return json.loads(as_ada(f"rota show {job} --json"))

    def starts(name):
        return as_ada(f"cat {name}.started || true").split()

    install_unit(vm)
    vm.run(f"sed -i '/^ExecStartPost=/s/$/ --cpus 4/' {UNIT}")
    vm.write(f"{UNIT}.d/limit.conf", "[Service]\nMemoryMax=4G\nEnvironment=TMPDIR=/dev/shm\n")
    vm.run("systemctl daemon-reload; systemctl enable --now rota")
    assert json.loads(as_ada("rota hosts --json"))[0]["memory"] == 4 << 30
    assert as_ada("rota run printenv TMPDIR").startswith("/var/tmp/")
    ends_meanwhile, lost = submit("a"), submit("b")
    retried, held = submit("c", "--retries 1"), submit("d", "--hold")
    (pid,) = until(lambda: starts("a") and starts("c") and starts("b"))
    assert "cgroups handle memory" in as_ada("rota hosts")
    assert "/system.slice/rota.service/rota-" in vm.run(f"cat /proc/{pid}/cgroup").stdout

    vm.run("systemctl stop rota")
    assert vm.run("systemctl show --value -p Result rota").stdout == "success\n"
    assert vm.run("pgrep raylet", check=False).stdout == ""
    as_ada("echo >a.pipe")
    vm.run("systemctl start rota")
    as_ada(f"rota wait {ends_meanwhile}")
    vm.run("systemctl restart rota")
    assert (show(lost)["state"], starts("b")) == ("running", [pid])
    limit = f"cat /sys/fs/cgroup$(cut -d: -f3 /proc/{pid}/cgroup)/memory.max"
    assert as_ada(limit) == str(96 << 20)

    vm.reboot()
    until(lambda: vm.run("systemctl is-active rota", check=False).returncode == 0, timeout=900)
    until(lambda: len(starts("c")) == 2)
    assert (show(lost)["state"], show(lost)["reason"]) == ("failed", "host_lost")
    assert (show(retried)["state"], show(held)["state"]) == ("running", "held")
