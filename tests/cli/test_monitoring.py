"""Events, CSV, reports, notebooks, completion and the doctor."""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
from datetime import datetime
from html.parser import HTMLParser
from itertools import islice, takewhile
from pathlib import Path

import pytest

from tests.support.cluster import run_rota
from tests.support.programs import needs
from tests.support.terminal import Terminal

HOSTILE = '=1+1<script>alert("x")</script>\x1b[2J[b]'


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes if name in ("src", "href"))}

    def handle_data(self, data):
        self.text += data


def test_events_takes_json_like_every_command_that_shows_something(cluster):
    job = cluster.submit("--hold", "true")
    printed = cluster.rota("events", "--json").stdout.splitlines()
    assert job.id in [json.loads(line).get("id") for line in printed]


@pytest.mark.slow
def test_events_prints_all_that_are_kept_and_not_only_the_last_page(cluster):
    first = cluster.submit("--hold", "true")
    later = cluster.api.submit_many(["true"] * 2100, hold=True)
    printed = [json.loads(line).get("id") for line in cluster.rota("events").stdout.splitlines()]
    assert printed[-2101:] == [first.id, *(job.id for job in later)]
    cluster.rota("cancel", "--mine")


def test_revoking_a_token_that_is_not_there_says_so_and_fails(cluster):
    cluster.rota("token")
    cluster.rota("token", "--revoke")
    assert "has no token" in cluster.rota("token", "--revoke", status=1).stderr


def test_events_tell_each_change_of_state_in_order_and_go_on_after_a_restart(cluster):
    events = cluster.api.events()
    job = cluster.api.submit("exit 3", array="4-5", hold=True, max_running=1)
    cluster.api.job(f"{job.id}.5").cancel()
    job.release()
    own = (each for each in events if each.get("id", "").partition(".")[0] == job.id)
    seen = [
        (each["id"].removeprefix(job.id), each["state"], each["reason"]) for each in islice(own, 6)
    ]
    assert seen == [
        ("", "held", None),
        (".5", "cancelled", "cancelled"),
        *((".4", state, None) for state in ("waiting", "pending", "running")),
        (".4", "failed", "exit_code"),
    ]
    last = json.loads(cluster.rota("events").stdout.splitlines()[-1])
    assert (last["id"], last["before"]) == (f"{job.id}.4", "running")

    cluster.kill("scheduler")
    later = cluster.api.submit("true")
    between = takewhile(lambda each: each.get("id") != later.id, events)
    assert "gap" not in [each["event"] for each in between]


def test_audit_records_say_who_did_what(cluster):
    following = cluster.api.events(audit=True)
    job = cluster.api.submit("true", hold=True)
    job.cancel()
    record = next(following)
    assert (record["action"], record["jobs"]) == ("cancel", {job.id: record["by"]})
    assert json.loads(cluster.rota("events", "--audit").stdout.splitlines()[-1]) == record
    assert json.loads(cluster.rota("events").stdout.splitlines()[-2]) == record


def test_usage_and_efficiency_filter_and_their_csv_has_no_formula(cluster):
    cluster.api.submit("sleep 0.1", name=HOSTILE, project="@sum").wait()
    only = ["--project", "@sum", "--since", "1h", "--queue", "all.q", "--csv"]
    (usage,) = csv.DictReader(cluster.rota("usage", "--by", "project", *only).stdout.splitlines())
    (job,) = csv.DictReader(cluster.rota("efficiency", "--all", *only).stdout.splitlines())
    assert (usage["name"], usage["attempts"]) == ("'@sum", "1")
    assert job["name"] == "'" + HOSTILE.replace("\x1b", "\\x1b")
    assert cluster.api.usage(project="@sum", until="1h") == []
    assert cluster.api.efficiency(project="@sum", user="nobody-at-all") == []


def test_reports_and_notebook_tables_stand_alone_and_keep_text_as_text(cluster):
    job = cluster.api.submit("sleep 0.1", name=HOSTILE, cpus=4)
    job.wait()
    cluster.rota("report", "--out", "report.html", "--since", "3s")
    policies = ["--policy", "fcfs", "--policy", "easy"]
    run_rota("simulate", "--example", *policies, "--report", "policies.html")

    report, comparison = (Tags(Path(name).read_text()) for name in ("report.html", "policies.html"))
    for page in (report, comparison):
        assert {"svg", "polygon"} <= page.tags
        assert not page.tags & {"script", "src", "href"}
    assert "easy: CPUs held" in comparison.text
    shown = [
        job,
        job.record(),
        cluster.api.records(all=True, name="=1*"),
        cluster.api.jobs(all=True, name="=1*"),
    ]
    for page in (report, *(Tags(each._repr_html_()) for each in shown)):
        assert ("script" in page.tags, '<script>alert("x")' in page.text) == (False, True)
    assert "8G" in cluster.api.hosts()._repr_html_()


def report_of(cluster, *options):
    cluster.rota("report", "--out", "report.html", *options)
    return Path("report.html").read_text()


def table_under(heading, page):
    """The cells of each row, by the first."""
    section = page.partition(f"<h2>{heading}")[2].partition("</section>")[0]
    rows = (re.findall(r"(?s)<t[dh].*?</t[dh]>", row) for row in section.split("<tr")[1:])
    cells = ([Tags(cell).text.strip() for cell in row] for row in rows)
    return {row[0]: row for row in cells}


def test_the_report_has_hours_and_failures_by_user_and_project_for_its_period(cluster):
    since = datetime.now().isoformat()
    line = "sleep 0.6; [ $ROTA_TASK_ID != 2 ]"
    job = cluster.api.submit(line, array="1-3", cpus=2, gpus=1, project="reported")
    job.wait()
    until = datetime.now().isoformat()
    cluster.api.submit("true", project="later").wait()
    seconds = sum(each["ended_at"] - each["started_at"] for each in cluster.records(job))

    page = report_of(cluster, "--since", since, "--until", until)
    for by, name in (("user", job.record().user), ("project", "reported")):
        table = table_under(f"Usage, by {by}", page)
        assert list(table) == [by.title(), name, "Total"]
        row = dict(zip(table[by.title()], table[name], strict=True))
        assert float(row["CPU-hours held"]) == pytest.approx(2 * seconds / 3600, rel=0.01)
        assert float(row["GPU-hours"]) == pytest.approx(seconds / 3600, rel=0.01)
        assert (row["Jobs"], row["Task attempts"], row["Failed"]) == ("1", "3", "1")
    assert "mean 0" not in report_of(cluster)


def test_a_report_on_the_past_has_nothing_of_today(cluster):
    cluster.api.submit("sleep 0.1").wait()
    (host,) = cluster.api.hosts()
    today = ["Fair share", "all 4", f"Tasks on {host['name']}"]
    present, past = report_of(cluster), report_of(cluster, "--since", "9d", "--until", "2d")
    assert [(each in present, each in past) for each in today] == [(True, False)] * 3


def test_the_doctor_says_what_to_mend(cluster):
    assert "takes jobs" in cluster.rota("doctor").stdout
    (host,) = cluster.api.hosts()
    cluster.api.operate("drain", host["name"], reason="a new fan")
    try:
        (found,) = (each for each in cluster.json("doctor") if "a new fan" in each["message"])
    finally:
        cluster.api.operate("undrain", host["name"])
    assert (found["level"], found["remedy"]) == ("warning", f"`rota drain --undo {host['name']}`")
    assert "to fix: `rota start`" in run_rota("doctor", status=1, env={"ROTA_HOME": "none"}).stdout


def on_path(cluster):
    return cluster.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def test_bash_completes_commands_options_choices_and_jobs(cluster):
    job = cluster.api.submit("true", hold=True)

    def complete(line):
        script = f'eval "$(rota completion bash)"; COMP_WORDS=({line})\n'
        script += f'COMP_CWORD={len(shlex.split(line)) - 1}; _rota; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(
            ["bash", "-c", script], env=os.environ | on_path(cluster), text=True
        ).split()

    assert complete("rota su") == ["submit", "suspend"]
    assert complete("rota submit --stage") == ["--stage-in", "--stage-out"]
    assert complete("rota usage --by p") == ["project"]
    assert (complete("rota why ''")[0], complete("rota submit ''")) == (job.id, [])


@needs("zsh")
def test_zsh_completes_at_a_real_terminal(cluster, tmp_path):
    terminal = Terminal(["zsh", "-f"], on_path(cluster) | {"HOME": str(tmp_path), "TERM": "dumb"})
    terminal.type(
        'autoload -U compinit; compinit -u -D; eval "$(rota completion zsh)"; echo $((6*7))\n'
    )
    terminal.expect(r"42\s")
    terminal.type("rota effi\t--bel\t")
    terminal.expect("ciency.*ow")
    terminal.close()
