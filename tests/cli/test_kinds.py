"""Staging, terminals and containers on a real cluster."""

import os
import shlex
import signal
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml

import rota
from rota.node.capabilities import QEMU
from tests.support.cluster import ROTA
from tests.support.programs import EXAMPLES, needs, podman_wrapper, shell_only_root
from tests.support.terminal import Terminal
from tests.support.waiting import is_alive, lines, pid_in, until


def test_a_staged_array_runs_in_scratch_and_its_outputs_and_logs_come_back(cluster):
    for task in "12":
        Path(f"in-{task}").write_text(f"part {task}\n")
    Path("far").write_text("from a URL\n")
    Path("tool").write_text(
        "#!/bin/sh\nls; mkdir out; cat in-* got > out/$ROTA_TASK_ID; echo oops >&2"
    )
    job = cluster.api.submit(
        Path("tool"),
        array="1-2",
        stage_in=["in-{task}", f"got={Path('far').absolute().as_uri()}"],
        stage_out=["out/*", f"got={Path('put-').absolute().as_uri()}{{task}}"],
        stderr="errors",
    )
    assert job.wait().state == "succeeded"
    assert [lines(f"out/{task}") for task in "12"] == [[f"part {n}", "from a URL"] for n in "12"]
    assert job.logs().split() == ["got", "in-1", "tool", "got", "in-2", "tool"]
    assert lines("errors") == ["oops"] * 2
    assert lines("put-2") == ["from a URL"]
    assert "in-{task}, file://" in cluster.rota("show", job.id).stdout


def test_a_staged_log_comes_home_while_it_grows_and_after_a_cancel(cluster):
    line = "trap 'echo last words; exit' TERM; echo half > out; echo begun; sleep 600 & wait"
    job = cluster.api.submit(line, stage_out="out")
    until(lambda: lines(f"rota-{job.id}.out") == ["begun"])
    job.cancel()
    assert job.wait().state == "cancelled"
    assert job.logs() == "begun\nlast words\nrota: it was cancelled on request\n"
    assert sorted(os.listdir()) == ["out", f"rota-{job.id}.out"]


def test_a_failed_transfer_gives_the_cause_and_keeps_the_outputs_encrypted(cluster):
    Path("results").write_text("in the way")
    line = "mkdir results; cd results; echo open sesame > a.key; echo no secret > b"
    told = cluster.rota(
        "run", "--stage-out", "results", "--encrypt", "*.key", "--shell", line, status=1
    )
    (job,) = cluster.api.jobs(state="error")
    assert "results is a file already" in told.stderr
    assert f"`rota deliver {job.id}` tries again" in told.stderr

    (kept,) = Path(cluster.home.path).glob(f"hosts/*/kept/*/{job.id}")
    content = kept.read_bytes()
    assert (b"open sesame" in content, b"no secret" in content) == (False, True)
    assert "is a file already" in cluster.rota("deliver", job.id, status=1).stderr

    Path("results").unlink()
    kept.write_bytes(content.replace(b"no secret", b"no secrez"))
    assert "does not match its checksum" in cluster.rota("deliver", job.id, status=1).stderr
    kept.write_bytes(content)
    cluster.rota("deliver", job.id)
    assert (job.state, lines("results/a.key"), kept.exists()) == (
        "succeeded",
        ["open sesame"],
        False,
    )
    assert "no outputs that wait" in cluster.rota("deliver", job.id, status=1).stderr


def test_a_missing_input_or_output_is_the_cause_and_nothing_else_is_lost(cluster):
    early = cluster.api.submit("true", stage_in="later", hold=True)
    early.release()
    line = "touch made stray"
    late = cluster.api.submit(line, stage_out=["never", "made"])
    astray = cluster.api.submit(line, stage_out="stray=file:///proc/nowhere")
    assert (early.wait().state, early.record().reason) == ("error", "transfer_failed")
    assert "later: No such file" in early.record().message
    assert [job.wait().reason for job in (late, astray)] == ["missing_output", "upload_failed"]
    assert (Path("made").exists(), Path("stray").exists()) == (True, True)

    Path("later").touch()
    early.release()
    assert early.wait().state == "succeeded"


def test_one_bad_output_costs_only_itself_and_an_emptied_log_is_followed(cluster):
    line = (
        "mkdir o; echo precious > o/a; ln -s /sys/devices/system/cpu/online o/z; echo a long line; "
    )
    line += f"until [ -s {os.getcwd()}/log ]; do sleep 0.05; done; echo warned > /dev/stderr"
    job = cluster.api.submit(line, stage_out=Path("o").absolute(), stdout="log")
    assert (job.wait().reason, os.listdir("o")) == ("missing_output", ["a"])
    assert lines("log")[:2] == ["a long line", "warned"]


def test_a_second_cancel_while_outputs_travel_leaves_the_log_and_nothing_else(cluster):
    job = cluster.api.submit("truncate -s 20G big; echo last", stage_out="big")
    until(Path(f".rota-draft-{job.id}").exists)
    assert "cancel it again" in cluster.rota("cancel", job.id).stderr
    cluster.rota("cancel", job.id)
    assert (job.wait().state, Path("big").exists()) == ("cancelled", False)
    assert job.logs().startswith("last\n")


@pytest.mark.slow
@pytest.mark.parametrize("action", ["suspend", "requeue"])
def test_a_staged_checkpoint_brings_the_outputs_so_far_to_the_next_run(cluster, configure, action):
    configure("checkpoints: {own: {}}")
    line = "mkdir -p out; echo run $ROTA_RESTARTED | tee -a out/runs; "
    line += "[ $ROTA_RESTARTED = 1 ] || sleep 600"
    job = cluster.api.submit(line, checkpoint="own", stage_out="out", encrypt="out/r*")
    until(job.logs)
    getattr(job, action)()
    assert (job.wait().state, lines("out/runs")) == ("succeeded", ["run 0", "run 1"])
    assert not list(Path().glob("*checkpoint*"))


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"stage_out": "a=http://[bad/x"}, "is not a URL"),
        ({"stage_in": "http://host/a#sha256="}, "64 hex digits"),
        ({"stage_out": "a", "encrypt": "/etc/a"}, "inside the job's folder"),
        ({"stage_out": "a", "memory": "32M"}, "needs --memory 96M"),
        ({"encrypt": "a"}, "needs --stage-in"),
        ({"tool_first": True}, "needs --tool"),
    ],
)
def test_options_that_could_not_work_are_refused(cluster, options, told):
    with pytest.raises(rota.Invalid, match=told):
        cluster.api.submit("true", **options)


def test_piped_input_reaches_a_terminal_and_ends(cluster):
    process = cluster.popen(
        "run", "--pty", "wc", "-c", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert process.communicate("abc")[0].endswith("3\n")


def test_a_shell_has_a_real_terminal_with_its_size_signals_and_status(cluster):
    terminal = Terminal([*ROTA, "shell"], cluster.env)
    terminal.expect("ready> ")
    terminal.type("stty size; echo job $ROTA_JOB_ID\n")
    job = cluster.api.job(terminal.expect(r"31 97\s+job (\d+)")[1])

    terminal.resize(40, 120)
    terminal.type("until stty size | grep 40; do sleep 0.05; done\n")
    terminal.expect("40 120")
    terminal.type("sh -c 'echo $$ > pid; exec sleep 600'\n")
    pid = pid_in("pid")
    terminal.type("\x03")
    until(lambda: not is_alive(pid))
    terminal.type("exit 7\n")
    assert (terminal.process.wait(), job.record().exit_code) == (7, 7)
    assert terminal.modes == terminal.modes_before
    assert os.listdir() == ["pid"]
    terminal.close()


def test_closing_the_terminal_ends_the_job(cluster):
    line = "echo $$ > pid; echo job $ROTA_JOB_ID.; exec sleep 600"
    terminal = Terminal([*ROTA, "run", "--pty", "--shell", line], cluster.env)
    job = cluster.api.job(terminal.expect(r"job (\d+)\.")[1])
    assert terminal.close() == 128 + signal.SIGHUP
    assert (job.wait().state, is_alive(pid_in("pid"))) == ("cancelled", False)


@pytest.mark.slow
def test_a_terminal_outlasts_its_gateway_and_a_requeue_but_not_its_client(cluster):
    terminal = Terminal([*ROTA, "shell"], cluster.env)
    terminal.type("x=6; echo job $ROTA_JOB_ID.\n")
    job = cluster.api.job(terminal.expect(r"job (\d+)\.")[1])
    cluster.kill("gateway")
    terminal.type("echo $((x * 7))\n")
    terminal.expect(r"42\s+\(rota \d+\) ready> ")
    job.requeue()
    terminal.expect("ready> ")
    terminal.type("echo $((x + 123))\n")
    terminal.expect(r"\n123")

    terminal.process.kill()
    assert job.wait().reason == "terminal_closed"
    terminal.close()


def test_exec_needs_a_job_and_one_of_its_hosts(cluster):
    assert "only inside a job" in cluster.rota("exec", "a", "true", status=2).stderr
    line = (
        f"{shlex.join(ROTA)} exec $ROTA_HOST -- echo here && {shlex.join(ROTA)} exec elsewhere true"
    )
    told = cluster.rota("run", "--shell", line, status=2).stdout
    assert told.startswith("here\nrota: job ")
    assert 'has no host "elsewhere"' in told


def test_hosts_advertise_what_they_can_do_and_jobs_can_request_it(cluster):
    (host,) = cluster.api.hosts()
    version = host["capabilities"]["rota_version"]
    assert cluster.rota("--version").stdout == f"rota {version}\n"
    wants = ["--resource", f"rota_version={version}", "--resource", "transfer_schemes=https"]
    cluster.rota("run", *wants, "true")
    assert (
        "transfer_schemes"
        in cluster.rota("run", "--stage-in", "odd://a/b", "true", status=1).stderr
    )


@needs(QEMU)
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the guest is for x86")
def test_a_hypervisor_that_another_daemon_started_is_charged_and_ended(cluster, configure):
    started = []

    class Daemon(socketserver.StreamRequestHandler):
        def handle(self):
            started.append(subprocess.Popen(self.rfile.read().split(b"\0")))
            threading.Thread(target=started[-1].wait).start()

    launcher = "import socket, sys; s = socket.socket(1); s.connect('daemon'); "
    launcher += "s.sendall(chr(0).join(sys.argv[1:]).encode())"
    line = shlex.join([sys.executable, "-I", "-S", "-c", launcher])
    configure(yaml.dump({"execution": {"vm_launcher": line}}))
    subprocess.run([sys.executable, EXAMPLES / "make_guest.py", "guest"], check=True)
    with socketserver.UnixStreamServer("daemon", Daemon) as daemon:
        threading.Thread(target=daemon.serve_forever, args=[0.01], daemon=True).start()
        job = cluster.api.submit(["guest"], vm="disk")
        assert (job.wait().state, job.logs()) == ("succeeded", "hello from the guest\n")
        assert job.record().cpu_seconds > 0.8

        paused = cluster.api.submit(["guest", "-S"], vm="disk")
        until(lambda: any(p["adopted"] for f in paused.record().families for p in f["processes"]))
        paused.cancel()
        until(lambda: not is_alive(started[1].pid))
        daemon.shutdown()


@needs("podman", "crun")
@pytest.mark.skipif(os.getuid() != 0, reason="needs root, or a Podman that is set up for this user")
def test_a_script_runs_in_a_podman_container_with_the_examples_wrapper(
    cluster, configure, tmp_path
):
    root = shell_only_root(tmp_path / "root")
    configure(yaml.dump({"execution": {"container": podman_wrapper()}}))

    Path("job.sh").write_text(
        "#!/bin/sh\n[ -e /usr ] || echo job $ROTA_JOB_ID inside > seen; exit 5"
    )
    job = cluster.api.submit(Path("job.sh"), container=str(root))
    assert (job.wait().exit_code, lines("seen")) == (5, [f"job {job.id} inside"]), job.logs()
