"""A command gives the same result in a command server as in a process of its own."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from rota.command_server.client import SERVERS_PER_USER
from rota.dialects.command_links import link
from tests.support.terminal import Terminal
from tests.support.waiting import gated, is_alive, lines, open_gate, until

ROTA = str(Path(sys.executable).with_name("rota"))
# This stands in for a command. It shows which process runs it, and what that process sees.
PROBE = """
import os, sys, time

def main(*arguments):
    what = sys.argv[1]
    if what == "exit":
        sys.exit(int(sys.argv[2]))
    if what == "fail":
        raise LookupError("broken")
    if what == "copy":
        print(open(sys.argv[2]).read() if sys.argv[2:] else sys.stdin.read(), end="")
    elif what == "state":
        print(os.getcwd(), oct(os.umask(0)), os.environ.get("COLOUR"), *arguments, *sys.argv[2:])
    else:
        print(os.getpid(), flush=True)
    try:
        while what == "wait":
            time.sleep(1)
    except KeyboardInterrupt:
        return 130
    return 0
"""
CLIENT = "import sys; from rota.command_server import client; sys.exit(client.run('probe', 'x'))"

# The tests share the user's few slots for servers, which other tests' commands take too.
pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="needs root, for a network namespace")


class Session:
    """Runs commands in a network namespace of their own, where no server runs yet."""

    def __init__(self, cluster, folder):
        (folder / "probe.py").write_text(PROBE)
        self.env = os.environ | cluster.env | {"PYTHONPATH": str(folder)}
        holder = ["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"]
        self._holder = subprocess.Popen(holder, stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self.enter = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]
        self.probe = [sys.executable, "-P", "-c", CLIENT]

    def popen(self, *words, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command, env = [*self.enter, *map(str, words)], self.env | (env or {})
        return subprocess.Popen(command, env=env, text=True, **options)

    def run(self, *words, text="", **options):
        with self.popen(*words, stdin=subprocess.PIPE, **options) as process:
            process.out, process.err = process.communicate(text)
        return process

    def runner(self, *prefix, **options):
        """Returns the pid of the server that runs a command, or None if the command runs itself."""
        process = self.run(*prefix, *self.probe, "pid", **options)
        assert process.returncode == 0, process.err
        return None if int(process.out) == process.pid else int(process.out)

    def warm(self):
        assert self.runner() is None
        return self.runner()

    def servers(self):
        own, found = os.readlink(f"/proc/{self._holder.pid}/ns/net"), []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                is_server = "command_server.server" in " ".join(process.cmdline())
                if is_server and os.readlink(f"/proc/{process.pid}/ns/net") == own:
                    found.append(process)
        return found

    def close(self):
        for server in self.servers():
            with suppress(psutil.Error):
                server.kill()
        self._holder.kill()
        self._holder.communicate()


@pytest.fixture
def session(cluster, tmp_path):
    yield (session := Session(cluster, tmp_path))
    session.close()


def test_commands_in_a_row_share_the_server_that_the_first_one_leaves(session):
    server = session.warm()
    assert server is not None
    assert {session.runner() for _ in range(5)} == {server}
    assert [each.pid for each in session.servers()] == [server]


def test_a_command_has_its_own_folder_umask_variables_and_arguments(session, tmp_path):
    server = session.warm()
    given = {"cwd": tmp_path, "umask": 0o027, "env": {"COLOUR": "red"}}
    first = session.run(*session.probe, "state", "a b", **given)
    assert first.out == f"{tmp_path} 0o27 red x a b\n"
    assert session.run(*session.probe, "state", cwd="/usr", umask=0o2).out == "/usr 0o2 None x\n"
    assert os.readlink(f"/proc/{server}/cwd") == "/"
    assert session.runner() == server


def test_a_command_has_its_own_streams_and_exit_status(session):
    server = session.warm()
    assert session.run(*session.probe, "copy", text="one\r\ntwo é").out == "one\ntwo é"
    assert session.run(*session.probe, "exit", 7).returncode == 7
    failed = session.run(*session.probe, "fail")
    assert (failed.returncode, failed.err.splitlines()[-1]) == (1, "LookupError: broken")
    assert session.runner() == server


def test_a_command_has_its_other_open_files_and_the_server_keeps_none(session):
    Path("lock").touch()
    session.run("flock", "lock", *session.probe, "pid")
    assert session.run("flock", "--nonblock", "lock", "true").returncode == 0
    assert int(session.run("flock", "lock", *session.probe, "pid").out) == session.runner()
    assert session.run("flock", "--nonblock", "lock", "true").returncode == 0
    done = session.run("bash", "-c", '"$@" <(echo piped)', "-", *session.probe, "copy")
    assert done.out == "piped\n"


@pytest.mark.parametrize(
    "prefix",
    [
        ["setpriv", "--groups", "12345"],
        ["setpriv", "--bounding-set", "-dac_override"],
        ["setpriv", "--no-new-privs"],
        ["unshare", "--mount"],
        ["prlimit", "--fsize=1000000000"],
        ["nice"],
    ],
    ids=" ".join,
)
def test_a_process_with_other_rights_does_not_use_the_server(session, prefix):
    server = session.warm()
    assert session.runner(*prefix) is None
    assert session.runner(*prefix) != server


def test_a_server_refuses_a_caller_with_other_rights_who_knows_its_address(session):
    server = psutil.Process(session.warm())
    paths = {each.split()[-1] for each in lines(f"/proc/{server.pid}/net/unix")}
    (address,) = (path for path in paths if path.startswith("@rota") and "user" not in path)
    call = f"""
import socket
caller = socket.socket({socket.AF_UNIX:d})
caller.connect("\\0{address[1:]}")
print(caller.recv(1))
"""
    assert session.run("setpriv", "--no-new-privs", sys.executable, "-c", call).out == "b''\n"
    assert session.runner() == server.pid
    assert session.run(sys.executable, "-c", call).out == "b'r'\n"


@pytest.mark.parametrize("variable", ["ROTA_NO_COMMAND_SERVER", "ROTA_JOB_ID"])
def test_no_server_is_started_in_a_job_or_if_the_user_wants_none(session, variable):
    assert [session.runner(env={variable: "1"}) for _ in range(2)] == [None, None]
    assert not session.servers()


def test_a_busy_server_holds_up_no_command_and_a_user_has_only_a_few(session):
    waiting = []
    for _ in range(SERVERS_PER_USER):
        server = session.warm()
        waiting.append(session.popen(*session.probe, "wait"))
        assert int(waiting[-1].stdout.readline()) == server
    assert [session.runner(), session.runner()] == [None, None]
    assert len(session.servers()) == SERVERS_PER_USER
    for each in waiting:
        each.kill()
        each.communicate()


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM), (signal.SIGKILL, -signal.SIGKILL)],
)
def test_a_signal_to_the_command_ends_its_work_in_the_server(session, number, status):
    server = session.warm()
    with session.popen("env", "--default-signal", *session.probe, "wait") as command:
        assert int(command.stdout.readline()) == server
        until(lambda: psutil.Process(command.pid).status() == psutil.STATUS_SLEEPING)
        command.send_signal(number)
        assert command.communicate() == ("", "")  # The server too has let go of the pipes.
    assert command.returncode == status


def test_a_command_that_is_stopped_is_stopped_in_the_server_too(session):
    server = session.warm()
    with session.popen(*session.probe, "copy", stdin=subprocess.PIPE, process_group=0) as command:
        call = Path(f"/proc/{server}/syscall")
        until(lambda: call.read_text().split()[1:2] == ["0x0"])  # It reads descriptor 0.
        until(lambda: psutil.Process(command.pid).status() == psutil.STATUS_SLEEPING)
        command.send_signal(signal.SIGTSTP)
        until(lambda: psutil.Process(command.pid).status() == psutil.STATUS_STOPPED)
        until(lambda: call.read_text().split()[1:2] not in (["0x0"], []))
        command.send_signal(signal.SIGCONT)
        assert command.communicate("text") == ("text", "")
    assert (command.returncode, session.runner()) == (0, server)


def test_failed_output_has_pythons_status_and_leaves_nothing_open(session):
    session.run(ROTA, "hosts")
    session.run(ROTA, "hosts")
    (server,) = session.servers()
    before = server.num_fds()
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed_pipe, open("/dev/full", "w") as full:
        assert session.run(ROTA, "hosts", stdout=closed_pipe).returncode == 0
        assert session.run(ROTA, "hosts", "--help", stdout=full).returncode == 120
    until(lambda: server.num_fds() <= before, timeout=20)


def test_a_command_whose_server_is_killed_fails_and_is_not_run_again(session):
    server = session.warm()
    with session.popen(*session.probe, "wait") as command:
        command.stdout.readline()
        os.kill(server, signal.SIGKILL)
        out, err = command.communicate()
    assert (command.returncode, out) == (1, "")
    assert "may have taken effect" in err
    assert session.warm() is not None


def test_a_command_runs_once_in_its_own_process_while_the_server_is_stopped(session):
    server = session.warm()
    os.kill(server, signal.SIGSTOP)
    assert session.runner() is None


def test_the_server_ends_with_the_gateway(session, cluster):
    server = session.warm()
    cluster.kill("gateway")
    until(lambda: not is_alive(server))
    cluster.api.hosts()


def test_rota_gives_the_same_output_and_status_in_a_server(session, cluster):
    job = session.run(ROTA, "submit", "--hold", "true").out.strip()
    assert len(session.servers()) == 1
    for words in (["show", job], ["jobs"], ["show", 10**8], ["submit", "--cpu"], ["jobs", "-h"]):
        served, own = session.run(ROTA, *words), cluster.rota(*words, status=None)
        assert (served.returncode, served.out, served.err) == (
            own.returncode, own.stdout, own.stderr
        )  # fmt: skip


def test_qsub_reads_a_script_from_a_terminal_in_its_own_process(session, cluster, tmp_path):
    link(tmp_path / "bin", "gridengine")
    session.run(tmp_path / "bin/qstat")
    (server,) = session.servers()
    terminal = Terminal([*session.enter, str(tmp_path / "bin/qsub"), "-cwd"], session.env)
    system_call = Path(f"/proc/{terminal.process.pid}/syscall")
    until(
        lambda: system_call.read_text().split()[1:2] == ["0x0"]
    )  # The command itself reads descriptor 0.
    terminal.type(f"{gated('typed')}\n\x04")
    job = cluster.api.job(terminal.expect(r"Your job (\d+)")[1])
    assert terminal.process.wait() == 0
    terminal.close()
    open_gate("typed")
    assert job.wait().state == "succeeded"
    assert server.is_running()
