"""A table goes in with `--each-row`, and a table comes back from `rota results`."""

import csv
import io
import os
import time
from pathlib import Path

import pytest

import rota
from rota.cli.output.results import result_csv, result_table
from rota.client.jobs.results import result_in
from rota.client.submit.sweeps import expand_into_array

AWKWARD = 'it\'s; $(touch ran)\n"two" {id}'


def test_each_row_is_a_task_and_the_results_come_back_as_one_table(cluster):
    with open("t.csv", "w", encoding="utf-8-sig", newline="") as file:
        rows = [["ID", "Some text", ""], ["007", AWKWARD, ""], [], ["-1", "=1+1", ""]]
        csv.writer(file, delimiter=";").writerows(rows)
    line = (
        """printf %s {Some text} > seen-{task}; echo '{"n": {n}}'; echo bye; [ {n}{id} != 2-1 ]"""
    )
    job = cluster.submit("--each-row", "t.csv", "--sweep", "n=1,2", "--shell", line)

    tasks = job.results()
    assert [task.result for task in tasks] == [{"n": 1}, {"n": 2}, {"n": 1}, None]
    assert tasks[1].parameters == {"id": "007", "some_text": AWKWARD, "n": "2"}
    assert (Path("seen-1").read_text(), Path("ran").exists()) == (AWKWARD, False)
    assert cluster.json("results", job.id) == tasks
    assert cluster.json("results", f"{job.id}.2") == tasks[1:2]
    assert "2 rows of (id, some_text), 2 values of n" in cluster.rota("show", job.id).stdout

    saved = list(csv.DictReader(io.StringIO(cluster.rota("results", job.id, "--csv").stdout)))
    columns = "parameters.id", "some_text", "state", "exit_code", "result.n"
    assert [saved[0][name] for name in columns] == ["007", AWKWARD, "succeeded", "0", "1"]
    assert [saved[3][name] for name in columns] == ["-1", "'=1+1", "failed", "1", ""]
    table = cluster.rota("results", job.id).stdout.splitlines()
    assert (len(table), table[0].split()[-4:]) == (5, ["EXIT", "TIME", "result.n", "NOTE"])


def test_a_task_never_gets_the_result_of_another(cluster):
    shared = cluster.api.submit("echo {n}", sweep="n=1,2", stdout="all.log")
    assert [task.result for task in shared.results()] == [None, None]
    (task,) = cluster.api.job(f"{shared.id}.1").results()
    assert "other tasks write to the same file" in task.message

    Path("1.log").write_text('{"old": 1}\n')
    named = cluster.api.submit("echo {n}", sweep="n=1", stdout="{n}.log")
    assert named.results()[0].result == "1"
    os.utime("1.log", (time.time() + 60,) * 2)
    assert "written to after it ended" in named.results()[0].message


def test_the_host_reads_a_result_whose_file_is_not_on_this_machine(cluster, monkeypatch):
    monkeypatch.setattr("rota.client.jobs.results.output_path", lambda *_: "not-here")
    job = cluster.api.submit("seq 100000", stdout="long.log")
    assert job.results()[0].result == "100000"
    os.utime("long.log", (time.time() + 60,) * 2)
    assert "written to after it ended" in job.results()[0].message
    os.remove("long.log")
    assert "no result: cannot read" in job.results()[0].message


def test_results_need_no_end_and_have_the_values_of_functions(cluster):
    held = cluster.submit("--hold", "true")
    assert "1 task of 1 still to end" in cluster.rota("results", held.id).stderr
    job = cluster.api.submit(lambda: {"path": Path("a")})
    assert job.results()[0].result == {"path": Path("a")}
    assert cluster.json("results", job.id)[0]["result"] == {"path": "a"}


@pytest.mark.parametrize(
    ("output", "result"),
    [
        ("", None),
        ("10%\r100%\r0.50 \n\nrota: a note\n", "0.50"),
        ('{"a": 1}\n{"a": 2}\na warning\n', {"a": 2}),
        ('{\n  "a": {\n    "b": 1\n  }\n}\n', {"a": {"b": 1}}),
        ('{"a": NaN, "b": 1e999}', {"a": "NaN", "b": "1e999"}),
        ('{"a": 1} and more', '{"a": 1} and more'),
        ('{"a": 1', '{"a": 1'),
    ],
)
def test_the_result_is_the_last_object_or_else_the_last_line(output, result):
    assert result_in(output, searches_back=True) == result


def test_keys_and_lists_of_a_result_stay_text_in_csv():
    task = {"id": "1", "state": "succeeded", "exit_code": 0, "run_seconds": 1, "message": None}
    task |= {"parameters": {}, "result": {"=key": [1, 2], "state": "-1+1"}}
    assert result_csv([task]).splitlines() == [
        "id,state,exit_code,run_seconds,'=key,result.state,message",
        '1,succeeded,0,1,"[1, 2]",\'-1+1,',
    ]


def test_keys_of_a_result_stay_text_on_the_terminal():
    task = {"id": "1", "state": "succeeded", "exit_code": 0, "run_seconds": 1, "message": None}
    task |= {"parameters": {}, "result": {"\x1b[2J\n": 1, ">0.5": 2}}
    assert result_table([task]).splitlines()[0].split()[-2:] == [r"\x1b[2J\n", '">0.5"']


@pytest.mark.parametrize("option", ["each_row", "each_line", "sweep"])
def test_the_workers_of_an_executor_cannot_be_a_sweep(option):
    with pytest.raises(rota.Invalid, match=f'an executor does not take "{option}"'):
        rota.Cluster("nowhere").executor(**{option: "a=1,2"})


def test_cells_in_brackets_are_values_if_later_rows_have_them_too():
    Path("t.csv").write_text("layers,flag\n[relu],-\n[tanh],x\n")
    expand_into_array(options := {"each_row": "t.csv"}, ["true"], b"")
    assert options["array"] == "1-2"


@pytest.mark.parametrize(
    "rows", ["mean,1 max,2 sum,4", "mean,0 max,0 sum,0", "mean,1 total,3 max,2", "a,1 b, total,"]
)
def test_a_row_that_only_resembles_a_row_of_totals_is_a_task(rows):
    Path("t.csv").write_text("\n".join(["pooling,size", *rows.split()]))
    expand_into_array(options := {"each_row": "t.csv"}, ["true"], b"")
    assert options["array"] == "1-3"


def test_a_placeholder_may_be_spelt_as_its_title_is():
    Path("t.csv").write_text("Batch size,PATH\n1,2\n")
    command = ["run", "{Batch size}", "{BATCH_SIZE}", "{Path}", "${PATH}", "{ path }"]
    options = {"each_row": "t.csv", "stdout": "{Path:03}"}
    assert expand_into_array(options, command, b"") == []
    assert command[1:] == ["{batch_size}", "{batch_size}", "{path}", "${PATH}", "{ path }"]
    assert options["stdout"] == "{path:03}"


@pytest.mark.parametrize(
    ("text", "options", "told"),
    [
        ("\na,Task\n1,2\n", {}, 't.csv:2: the column "Task": "task" cannot be a name'),
        ("0.1,32\n0.2,64\n", {}, "t.csv:1: .* The first row must name the columns"),
        ("a,b\n", {}, "t.csv:1: the table has a header, but no rows"),
        ("a\n1\n" + "é" * 70_000, {}, "t.csv:3: the cell of a is over the limit"),
        ("a\n" + "1\n" * (4 << 20), {}, "t.csv is over the limit of 8M"),
        ("a\n1\n", {"sweep": "A=1"}, "has a column a"),
        ("a\n1\n", {"array": "1-2"}, "--each-row makes the array"),
        ("A\n1\n", {"name": "run-{A}"}, "--name is shared by all tasks"),
        ("a,width\n1,2\n", {"env": "W={a}{widht}"}, 'no column {widht} .did you mean "width"'),
        ("My runs\n\nlr\n1\n", {"env": "W={lr}"}, "the first row names no column {lr}"),
        ("a;b\nx;0,1\ny;0,2\nTotal;0,3\n", {}, "t.csv:4: this looks like a row of totals"),
        ("a,b\nx,u\ny,v\n\nGrand total:,\n", {}, "t.csv:5: this looks like a row of totals"),
        ("a,b,c\n,-,[ms]\nx,1,2\n", {}, "t.csv:2: this looks like a row of units or a rule"),
        ("| a | b |\n|---|--:|\n| x | 1 |\n", {}, "t.csv:2: this looks like a row of units"),
        ("```csv\na,b\n1,2\n```\n", {}, "t.csv:1: this line is a Markdown fence"),
    ],
    ids=range(15),
)
def test_a_bad_table_is_refused_before_the_cluster_is_asked(text, options, told):
    Path("t.csv").write_text(text)
    with pytest.raises(rota.Invalid, match=told):
        rota.Cluster("nowhere").submit("true", each_row="t.csv", **options)
