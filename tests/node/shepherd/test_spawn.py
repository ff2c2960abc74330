"""A program starts the same way whether or not Python's `posix_spawn` can make a session."""

import os
import signal

import pytest

from rota.node.shepherd import spawn


@pytest.fixture(autouse=True, params=["posix_spawn", "fork"])
def build_of_python(request, monkeypatch):
    def lacking(*arguments, **keywords):
        raise NotImplementedError("posix_spawn: setsid unavailable on this platform")

    if request.param == "fork":
        monkeypatch.setattr(os, "posix_spawn", lacking)


def output_of(program, *words, blocked=()):
    reader, writer = os.pipe()
    command = [program, *words]
    pid = spawn.spawn(program, command, {b"WORD": b"\xff"}, [(writer, 1)], [writer], blocked)
    os.close(writer)
    with open(reader, "rb") as output:
        text = output.read()
    assert os.waitpid(pid, 0) == (pid, 0)
    return pid, text


def test_it_leads_a_session_and_has_only_the_given_environment():
    pid, stat = output_of(b"/bin/cat", b"/proc/self/stat")
    assert int(stat.split()[5]) == pid
    assert output_of(b"/usr/bin/env")[1] == b"WORD=\xff\n"


def test_it_blocks_the_given_signals_and_does_not_ignore_a_broken_pipe():
    assert signal.getsignal(signal.SIGPIPE) is signal.SIG_IGN
    _, status = output_of(b"/bin/cat", b"/proc/self/status", blocked=(signal.SIGUSR1,))
    fields = dict(line.split(":", 1) for line in status.decode().splitlines())
    assert int(fields["SigBlk"], 16) == 1 << signal.SIGUSR1 - 1
    assert not int(fields["SigIgn"], 16) & 1 << signal.SIGPIPE - 1


def test_a_program_that_cannot_run_raises_and_leaves_nothing_open():
    before = os.listdir("/proc/self/fd")
    with pytest.raises(FileNotFoundError):
        spawn.spawn(b"/no/such/program", [b"program"], {}, [], [], ())
    assert os.listdir("/proc/self/fd") == before
