"""The ways in which rota gets started on a host. Each runs a command, and returns its output."""

import json
import secrets
import shlex
import sys

from tests.vm.machine import CHECKOUT

UNIT = "/etc/systemd/system/rota.service"


def install_unit(vm):
    vm.run(f"cp {CHECKOUT}/examples/deploy/rota.service {UNIT}; systemctl daemon-reload")


def root_in_the_shipped_unit(vm, line, directive="ExecStartPost"):
    """Only the unit's commands are replaced. It also gets a limit, which must reach the jobs."""
    vm.write("/run/command", line)
    vm.write(
        f"{UNIT}.d/test.conf",
        f"[Service]\nExecStartPost=\n{directive}=/bin/sh /run/command\nExecStop=\nExecStop=true\n"
        "Restart=no\nMemoryMax=3G\nStandardOutput=truncate:/run/output\n",
    )
    install_unit(vm)
    return vm.run("systemctl restart rota || status=$?; cat /run/output; exit $status").stdout


def user_with_a_session(vm, line):
    return vm.run(line, user="ada").stdout


def user_with_no_session(vm, line):
    """This is how cron, or a notebook server, would start rota."""
    options = "--quiet --wait --pipe --uid=bob --property=KillMode=process"
    return vm.run(f"systemd-run {options} sh -c {shlex.quote(line)}").stdout


def python(*words):
    return f"cd {shlex.quote(str(CHECKOUT))} && {shlex.join([sys.executable, *words])}"


def start_task(vm, setup, **options):
    folder = f"/tmp/{secrets.token_hex(4)}"
    return json.loads(setup(vm, python("-m", "tests.vm.start_task", folder), **options))


def run_tests(vm, setup, *words):
    """Fails unless they all pass, and returns pytest's report."""
    plugins = "-p", "no:cacheprovider"
    options = "-q", "-rsf", "-m", "", "--tb=short", "--cgroups", *plugins
    print(report := setup(vm, python("-m", "pytest", *options, *words) + " 2>&1"))
    return report
