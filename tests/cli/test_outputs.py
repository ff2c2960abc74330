"""No output is lost, held back, or mixed with that of another job."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from rota.api.housekeeping import log_cleanup
from rota.api.queries.store_reader import StoreReader
from rota.node.spool import Spool
from rota.protocol.cluster_folder import this_host
from tests.support.waiting import gated, lines, until


def next_id(cluster):
    job = cluster.api.submit("true", stdout=os.devnull)
    job.wait()
    return int(job.id) + 1


def test_what_a_python_job_prints_is_in_its_log_at_once(cluster):
    code = "import time; print('epoch 1'); open('printed', 'w').close(); time.sleep(600)"
    job = cluster.submit("--stderr", "errors", sys.executable, "-c", code)
    until(Path("printed").exists)
    assert job.logs() == "epoch 1\n"
    job.cancel()
    job.wait()
    assert (job.logs(), lines("errors")) == ("epoch 1\n", ["rota: it was cancelled on request"])


@pytest.mark.parametrize("options", [[], ["--stdout", "."], ["--stage-out", "made"]])
def test_a_file_with_the_name_of_a_new_jobs_log_is_moved_aside(cluster, options):
    name = f"rota-{next_id(cluster)}.out"
    Path(name).write_text("RESULT\n")
    Path(f"{name}.~1~").write_text("EARLIER\n")
    assert cluster.rota("run", *options, "--shell", "touch made; echo new").stdout == "new\n"
    assert [lines(name + end) for end in ("", ".~1~", ".~2~")] == [["new"], ["EARLIER"], ["RESULT"]]


@pytest.mark.parametrize("options", [{}, {"stage_in": "input"}])
def test_so_is_one_with_the_name_of_its_result(cluster, options):
    Path("input").touch()
    name = f"rota-{next_id(cluster)}.result"
    Path(name).write_text("RESULT\n")
    assert cluster.api.submit(pow, args=(2, 3), **options).result() == 8
    assert lines(f"{name}.~1~") == ["RESULT"]


def test_the_same_placeholders_work_in_words_variables_and_file_names(cluster):
    for rate in ("0.1", "0.01"):
        Path(f"in-{rate}").write_text(rate)
    job = cluster.submit(
        *("--sweep", "lr=0.1,0.01", "--env", "TAG={job}/{task}/{lr}"),
        *("--stdout", "logs-{lr}/{task}.txt", "--stage-in", "in-{lr}", "--stage-out", "out-{lr}"),
        *("sh", "-c", 'cp in-{lr} out-{lr}; echo "$0" "$TAG" {task}', "ckpt/{job}-{task}"),
    )
    assert job.wait().state == "succeeded"
    expected = [f"ckpt/{job.id}-{n} {job.id}/{n}/{lr} {n}" for n, lr in ((1, 0.1), (2, 0.01))]
    assert lines("logs-0.1/1.txt") + lines("logs-0.01/2.txt") == expected
    assert cluster.rota("logs", job.id).stdout.splitlines() == expected
    assert cluster.rota("logs", "-f", job.id).stdout.splitlines() == expected
    assert (lines("out-0.1"), lines("out-0.01")) == (["0.1"], ["0.01"])


def test_ids_are_filled_in_for_any_job_unless_they_are_escaped(cluster):
    job = cluster.submit("echo", "{job}", "{{job}}", "${job}", "{task}", "{other}")
    job.wait()
    assert job.logs() == f"{job.id} {{job}} ${{job}} {{task}} {{other}}\n"
    assert cluster.rota("run", "--array", "7", "echo", "part-{task}").stdout == "part-7\n"


def test_with_no_stage_out_the_files_that_the_job_made_come_back(cluster):
    Path("app").mkdir()
    Path("app/input").write_text("as it was")
    before = Path("app/input").stat()
    line = "echo model > model.pt; mkdir -p app/runs; echo 1 > app/runs/loss; ln -s /usr data"
    cluster.rota("run", "--stage-in", "app", "--shell", line)
    assert (lines("model.pt"), lines("app/runs/loss")) == (["model"], ["1"])
    assert (Path("app/input").stat().st_ino, Path("data").exists()) == (before.st_ino, False)


def test_outputs_that_nobody_named_replace_no_file(cluster):
    Path("app").mkdir()
    Path("log.csv").write_text("mine\n")
    line = "echo row >> log.csv; mkdir empty ck; echo 5 > ck/e5; ln -s e5 ck/best"
    cluster.rota("run", "--stage-in", "app", "--shell", line)
    assert (lines("log.csv"), lines("log.csv.~1~"), lines("ck/best")) == (["row"], ["mine"], ["5"])
    assert Path("empty").is_dir()


def test_tasks_that_send_files_of_the_same_names_at_once_lose_none(cluster):
    Path("app").mkdir()
    line = "for n in $(seq 50); do echo $ROTA_TASK_ID > result-$n; done"
    assert cluster.api.submit(line, array="1-4", stage_in="app").wait().state == "succeeded"
    found = sorted(int(path.read_text()) for path in Path().glob("result-*"))
    assert found == sorted([1, 2, 3, 4] * 50)


@pytest.mark.parametrize("text", ['f"{job}"', "rf'{job}'", "'{job}'.format(job=job)"])
def test_the_braces_of_a_python_format_string_are_no_placeholders(cluster, text):
    program = f"job = 'mine'; print({text}, 'id {{job}}'.count('job'))"
    assert cluster.rota("run", sys.executable, "-c", program).stdout == "mine 0\n"


def test_a_staged_job_that_is_cancelled_sends_what_it_has_made(cluster):
    job = cluster.api.submit("echo half > made; echo written; sleep 600", stage_out="made")
    until(job.logs)
    job.cancel()
    assert (job.wait().state, lines("made")) == ("cancelled", ["half"])
    assert job.logs() == "written\nrota: it was cancelled on request\n"


def test_a_staged_log_has_the_output_of_the_epilog(cluster, configure):
    configure("queues: {all.q: {epilog: echo epilog}}")
    assert (
        cluster.rota("run", "--stage-out", "a", "--shell", "echo job | tee a").stdout
        == "job\nepilog\n"
    )


def undelivered(cluster):
    Path("made").mkdir()  # which is in the way of a file
    job = cluster.api.submit(
        f"echo run >> {Path('runs').absolute()}; echo 1 > made", stage_out="made"
    )
    assert job.wait().reason == "undelivered"
    return job


def sweep(cluster):
    spool = Spool(cluster.home, this_host())
    for path in spool.undelivered.glob("*/*"):
        os.utime(path, (0, 0))
    store_reader = StoreReader(cluster.home.store, "head", "head", None)
    asyncio.run(log_cleanup.remove_unwanted_outputs(spool, store_reader))
    return {path.name for path in spool.undelivered.glob("*/*")}


def test_undelivered_outputs_stay_until_they_are_delivered_or_given_up(cluster):
    job = undelivered(cluster)
    assert "`rota deliver" in cluster.rota("cancel", "--mine", status=1).stderr
    assert job.id in sweep(cluster)
    Path("made").rmdir()
    cluster.rota("deliver", job.id)
    assert (job.state, lines("made")) == ("succeeded", ["1"])

    Path("made").unlink()
    cluster.rota("cancel", undelivered(cluster).id)
    assert sweep(cluster) == set()


def test_a_selector_does_not_run_a_command_again_that_has_run(cluster):
    Path("folder").mkdir()
    unstarted = cluster.api.submit("true", cwd="folder", hold=True)
    Path("folder").rmdir()
    unstarted.release()
    assert unstarted.wait().reason == "setup_failed"
    Path("folder").mkdir()
    job = undelivered(cluster)

    told = cluster.rota("release", "--state", "error", status=None).stderr
    assert (unstarted.wait().state, job.wait().state, lines("runs")) == (
        "succeeded",
        "error",
        ["run"],
    )
    assert f"`rota release {job.id}` runs it again" in told
    Path("made").rmdir()
    cluster.rota("release", job.id)
    assert (job.wait().state, lines("runs")) == ("succeeded", ["run", "run"])


@pytest.mark.slow
def test_old_snapshots_are_pruned_down_to_what_their_jobs_wrote(cluster, configure):
    for name in ("code.py", "notes"):
        Path(name).write_text("copied")
    commands = "mkdir out; echo 1 > out/model; echo 2 >> notes", "true", gated(os.path.abspath("a"))
    jobs = [cluster.submit("--snapshot", "--shell", line) for line in commands]
    cluster.api.wait(jobs[:2])
    with_results, empty, running = (Path(job.record().snapshot) for job in jobs)
    cluster.rota("run", "--snapshot", "true")
    assert (empty / "code.py").exists()

    configure("retention: {snapshots: 1ms}")
    cluster.rota("run", "--snapshot", "true")
    left = {str(path.relative_to(with_results)) for path in with_results.rglob("[!.]*")}
    assert (left, empty.exists()) == ({"out", "out/model", "notes"}, False)
    assert (running / "code.py").exists()
    jobs[0].requeue()
    assert "its snapshot was pruned" in jobs[0].wait().message
