"""Tables of hosts and jobs, through the `rota simulate` command."""

import re
from datetime import datetime
from pathlib import Path

import pytest

from rota.cli.main import main
from rota.simulator.workload_tables import read_hosts, read_jobs

HOSTS = "host,cpus,memory,gpus,gpu_type,gpu_memory a,8,16G,2,A100,40G b,4,,1,T4,16G c,2,1024M,0,,"


def test_each_job_gets_what_its_row_asks_for(simulate_tables):
    jobs = """job,submit,run,cpus,memory,gpus,gpu_type,gpu_memory,time
        pair,0,100,0.5,,2,,,
        big,0,100,,262144M,0,,,
        half,1.5,10,,,0.5,"T4,V100",,
        small,2,10,,,,t4,8G,
        third,3,500,,,0.25,T4,,1m"""
    outcome = simulate_tables(HOSTS, jobs)
    assert [",".join(row.values()) for row in outcome.schedule] == [
        "pair,0,0,100,0.5,a,0 1",
        "big,0,0,100,1,b,",
        "half,1.5,1.5,11.5,1,b,0",
        "small,2,2,12,1,b,0",
        "third,3,11.5,71.5,1,b,0",
    ]
    assert list(outcome.schedule[0]) == ["job", "submit", "start", "end", "cpus", "host", "gpus"]
    gpu_seconds = 200 + 5 + 5 + 15
    assert outcome.result["gpu_seconds"] == gpu_seconds
    assert outcome.result["gpu_utilization"] == gpu_seconds / 300


def test_a_job_on_several_hosts_has_a_row_for_each(simulate_tables):
    outcome = simulate_tables(HOSTS, "job,submit,run,cpus,gpus,hosts 1,0,60,3,1,2")
    rows = [(row["host"], row["cpus"], row["gpus"], row["end"]) for row in outcome.schedule]
    assert sorted(rows) == [("a", "3", "0", "60"), ("b", "3", "0", "60")]
    assert (outcome.result["jobs"], outcome.result["gpu_seconds"]) == (1, 120)


def test_the_report_has_the_figures_of_gpus_and_of_each_project(simulate_tables):
    jobs = "job,submit,run,gpus,project 1,0,3600,2,<b>vision 2,0,3600,0,speech"
    simulate_tables(HOSTS, jobs, "", "--report", "report.html")
    page = Path("report.html").read_text()
    text = " ".join(re.sub("<[^>]*>", " ", page).split())
    assert "Policy GPU-hours GPU use rota.yaml 2.0 66.7%" in text
    assert "&lt;b&gt;vision rota.yaml 2.0 66.7% speech rota.yaml 0 0.0%" in text


def test_a_job_that_is_refused_has_an_empty_start_and_counts_for_its_project(simulate_tables):
    jobs = """job,submit,run,gpus,now,project
        z,0,60,2,TRUE,vision y,0,60,2,yes,speech x,0,0,2,,vision w,9,60,3,false,speech"""
    outcome = simulate_tables(HOSTS, jobs)
    starts = [(row["job"], row["start"]) for row in outcome.schedule]
    assert starts == [("z", "0"), ("y", ""), ("x", "60"), ("w", "")]
    assert "1 refused: the job cannot start now" in outcome.notes
    assert "1 refused: no host could ever run this job" in outcome.notes
    projects = [(row["name"], row["jobs"], row["left_out"]) for row in outcome.result["projects"]]
    assert projects == [("vision", 2, 0), ("speech", 0, 2)]


def test_a_host_may_have_the_name_that_a_logs_single_host_has(simulate_tables):
    outcome = simulate_tables("host,cpus machine,1", "job,submit,run 1,0,5")
    assert outcome.schedule[0]["host"] == "machine"


@pytest.mark.parametrize(
    ("first", "start"),
    [(0, 86400 * 5), (datetime(2024, 6, 6, 9).timestamp(), datetime(2024, 6, 8).timestamp())],
)
def test_second_0_is_a_monday_unless_the_times_are_unix_times(simulate_tables, first, start):
    config = "{queues: {all.q: {calendar: weekends}}, calendars: {weekends: {week: mon-fri}}}"
    outcome = simulate_tables(HOSTS, f"job,submit,run 1,{first},5", config)
    assert outcome.runs("1") == [(start, start + 5)]


def test_a_table_from_a_spreadsheet_is_the_same_as_a_plain_one():
    Path("plain").write_text("job,submit,run,gpus,gpu_type\nzoé,0,5,1,T4\n")
    saved = "GPU Type;Job;Submit;Run;GPUs\r\nT4; zoé;0;5.0;1\r\n;;;;\r\n"
    Path("saved").write_text(saved, "utf-16")
    assert read_jobs("saved", []).jobs == read_jobs("plain", []).jobs
    Path("hosts").write_text("Host\tCPUs\tNotes\n\na\t4.0\tnew\n", "utf-8-sig")
    assert [(host.name, host.cpus) for host in read_hosts("hosts")] == [("a", 4)]


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("jobs", "job,submit,run,gpu 1,0,5,1", 'jobs:1: unknown column "gpu" (did you mean "gpus"'),
        ("jobs", "job,submit 1,0", 'jobs:1: there is no column "run"'),
        ("jobs", "job,submit,run", "jobs has no jobs"),
        ("jobs", "job,submit,run 1,0,5 1,0,6", 'jobs:3: column "job": the job "1" is on line 2'),
        ("jobs", "job,submit,Run 1,0,", 'jobs:2: column "Run": every job needs a value'),
        ("jobs", "job,submit,run 1,-1,5", 'column "submit": "-1" is not a number of seconds'),
        ("jobs", "job,submit,run 1,0,nan", 'column "run": "nan" is not a number of seconds'),
        ("jobs", "job,submit,run 1,1700000000000,5", 'column "submit": 1700000000000 is too large'),
        ("jobs", "job,submit,run,memory 1,0,5,4096", 'jobs:2: column "memory": "4096" has no unit'),
        ("jobs", "job,submit,run,gpus 1,0,5,1.5", 'jobs:2: column "gpus": GPUs come whole'),
        ("jobs", "job,submit,run,now 1,0,5,soon", 'column "now": "soon" is neither true nor false'),
        ("hosts", "host,cpus a,2 Total,2", 'hosts:3: column "host": "Total" looks like a row'),
        ("hosts", "host,cpus a,0", 'hosts:2: column "cpus": it must be at least 1'),
        ("hosts", "host,cpus a,1 a,2", 'hosts:3: column "host": the host "a" is on line 2 too'),
    ],
)
def test_a_bad_table_is_refused_with_its_line_and_column(capsys, name, table, message):
    tables = {"jobs": "job,submit,run 1,0,5", "hosts": "host,cpus a,1", name: table}
    for path, text in tables.items():
        Path(path).write_text(text.replace(" ", "\n"))
    assert main(["simulate", "jobs", "--hosts", "hosts"]) == 2
    assert message in capsys.readouterr().err


def test_a_table_of_jobs_without_hosts_is_told_what_it_lacks(capsys):
    Path("jobs.csv").write_text("job,submit,run\n1,0,5\n")
    assert main(["simulate", "jobs.csv"]) == 1
    assert "give it with --hosts FILE" in capsys.readouterr().err
