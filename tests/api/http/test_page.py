"""The web page, in a real browser."""

import os
import re
import signal
import sqlite3
import sys
import urllib.error
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.browser import HOSTILE, wait_for_refresh
from tests.support.programs import needs
from tests.support.waiting import until
from tests.support.web import call


def get(url, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_the_page_needs_a_key_which_opens_nothing_else_and_goes_with_the_token(cluster):
    job = cluster.api.submit(["ls", HOSTILE], name=HOSTILE, stderr="errors")
    job.wait()
    url, _, key = cluster.rota("web", "--read-only").stdout.strip().partition("/?key=")
    cookie = f"rota-{url.rpartition(':')[2]}={key}"
    assert (get(url)[0], get(f"{url}/?key=wrong")[0]) == (401, 403)
    for path in ("/", "/jobs?q=img", "/hosts", "/shares?period=1d", f"/jobs/{job.id}"):
        status, text = get(url + path, Cookie=cookie)
        assert (status, "<img" in text) == (200, False), path
    assert text.count("&lt;img") >= 3
    assert "No such file" in text

    for path, status in (
        ("/jobs/999999", 404),
        ("/jobs/x", 400),
        ("/?period=5", 400),
        ("/api/jobs/", 401),
    ):
        assert get(url + path, Cookie=cookie)[0] == status
    for each in (key, cluster.api.gateway.query("token")["page_key"]):
        assert get(f"{url}/api/jobs/", Authorization=f"Bearer {each}")[0] == 403
    cluster.api.revoke_token()
    assert get(url, Cookie=cookie)[0] == 403


@needs("chromium")
def test_the_page_follows_a_cluster_from_empty_to_busy_to_down(own_cluster, browser, tmp_path):
    from playwright.sync_api import expect

    (tmp_path / "rota.yaml").write_text("execution: {sample_interval: 1s}")
    own_cluster.rota("start", "--cpus", 2, "--config", tmp_path / "rota.yaml")
    link = own_cluster.rota("web").stdout.strip()
    url, page, asked, errors = link.partition("/?")[0], browser.new_page(), set(), []
    page.on("request", lambda request: asked.add(request.url.startswith(url)))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(link)
    assert page.url == f"{url}/"
    expect(page.locator("main")).to_contain_text("There are no jobs yet")

    code = f"import time\nprint({HOSTILE!r}, flush=True)\nheld = b'x' * 2**26\ntime.sleep(600)"
    running = own_cluster.api.submit([sys.executable, "-c", code], name=HOSTILE, cpus=2, time="1h")
    waiting = own_cluster.api.submit("true", name="next")
    expect(page.locator("table").first).to_contain_text(HOSTILE)  # with no reload
    expect(page.locator("polygon")).to_have_count(1)

    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.get_by_role("link", name=waiting.id, exact=True).focus()
    with page.expect_response(lambda response: "/jobs" in response.url):
        pass
    page.keyboard.press("Enter")
    expect(page.locator(".reasons")).to_contain_text("CPU")

    page.goto(f"{url}/hosts")
    expect(page.locator("rect.running")).to_have_count(1)
    expect(page.locator("rect.reserved")).to_have_count(1)
    page.goto(f"{url}/jobs/{running.id}")
    expect(page.locator(".log")).to_have_text(HOSTILE)
    expect(page.get_by_role("img", name="Memory")).to_be_visible()
    expect(page.locator("polyline").last).to_have_attribute("points", re.compile(r"( .*){3}"))
    running.cancel()
    waiting.wait()
    page.reload()
    expect(page.locator("polyline")).to_have_count(2)

    colours = set()
    page.set_viewport_size({"width": 360, "height": 700})
    for scheme, path in zip(
        ("light", "dark") * 3, ("", "jobs", "hosts", "shares", f"jobs/{running.id}"), strict=False
    ):
        page.emulate_media(color_scheme=scheme)
        page.goto(f"{url}/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert page.locator("img").count() == 0
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (len(colours), asked, errors) == (2, {True}, [])

    page.goto(f"{url}/jobs")
    (scheduler,) = own_cluster.pids("scheduler")
    os.kill(scheduler, signal.SIGSTOP)
    try:
        expect(page.locator("main .alert")).to_contain_text("The scheduler is down")
        expect(page.locator("table")).to_contain_text("next")
    finally:
        os.kill(scheduler, signal.SIGCONT)
    own_cluster.rota("stop")
    expect(page.locator("#stale")).to_contain_text("does not answer")


def page_at(cluster, path):
    status, text = call(cluster, "GET", path)
    assert status == 200, text
    return text


def listed(text, section=""):
    """The ids that begin the rows of a table."""
    part = text.partition(section)[2].partition("</section>")[0] if section else text
    return re.findall(r'<tr[^>]*><td class="n"><a href="/jobs/([0-9.-]+)"', part)


def listed_on_every_page(cluster, path, section=""):
    text = page_at(cluster, path)
    ids = listed(text, section)
    while link := re.search(r'href="([^"]*)">Next<', text):
        text = page_at(cluster, path.partition("?")[0] + link[1].replace("&amp;", "&"))
        ids += listed(text, section)
    return ids


def test_failed_tasks_come_first_and_every_task_can_be_reached(cluster):
    job = cluster.api.submit("[ $((ROTA_TASK_ID % 17)) != 0 ]", array="1-200", stdout="/dev/null")
    job.wait()
    failed = [f"{job.id}.{task}" for task in range(17, 201, 17)]
    ids = listed_on_every_page(cluster, f"/jobs/{job.id}")
    assert (ids[: len(failed)], len(ids), len(set(ids))) == (failed, 200, 200)
    assert "Tasks 1 to 100 of 200" in page_at(cluster, f"/jobs/{job.id}")
    assert listed(page_at(cluster, f"/jobs/{job.id}?state=failed")) == failed
    assert len(listed_on_every_page(cluster, f"/jobs/{job.id}?state=succeeded")) == 189


def test_every_job_can_be_reached_and_the_overview_says_what_it_leaves_out(cluster):
    ids = [cluster.api.submit("true", name=f"many&{n}", hold=True).id for n in range(230)]
    assert listed_on_every_page(cluster, "/jobs?q=many%26&state=held") == ids
    assert listed(page_at(cluster, "/jobs?q=many%26&state=held&page=99")) == ids[200:]
    until(lambda: re.search(r"Not counted here: [0-9,]{3,} earlier jobs", page_at(cluster, "/")))


@pytest.mark.parametrize(
    "search", ["{id}.102", "%20{id}.102", "%20%C3%A9tude-{n}%20", "%C3%A9TUDE-{n}"]
)
def test_a_search_finds_a_task_and_a_name_with_spaces_or_in_another_case(cluster, search):
    number = os.urandom(4).hex()
    job = cluster.api.submit("true", name=f"Étude-{number}", array="1-200", hold=True)
    text = page_at(cluster, "/jobs?q=" + search.format(id=job.id, n=number))
    assert listed(text) == [f"{job.id}.102" if "102" in search else job.id]


def test_a_task_leads_to_its_array_and_shows_its_retries(cluster):
    line = "echo >> tries; exit $((9 - $(wc -l < tries)))"
    job = cluster.api.submit(line, array="1-1", retries=2)
    job.wait()
    text = page_at(cluster, f"/jobs/{job.id}.1")
    assert f'<a href="/jobs/{job.id}">' in text
    assert re.findall(r"status (\d)", text.partition("Attempts that")[2]) == ["8", "7", "6"]


def test_a_log_that_is_cut_says_which_command_prints_all_of_it(cluster):
    job = cluster.api.submit("seq 20000; echo short >&2", stderr="errors")
    job.wait()
    assert re.findall(r"rota logs[^<]*", page_at(cluster, f"/jobs/{job.id}")) == [
        f"rota logs {job.id}"
    ]


def test_errors_are_pages_for_people_and_text_for_programs(cluster):
    url = cluster.api.status()["web_url"]
    answers = [get(url), get(f"{url}/?key=wrong"), call(cluster, "POST", "/jobs")]
    for path in ("/nowhere", "/jobs/%3Cb%3E", "/?period=5", "/jobs?page=0", "/jobs?state=x"):
        answers.append(call(cluster, "GET", path))
    assert [status for status, _ in answers] == [401, 403, 405, 404, 400, 400, 400, 400]
    for _, text in answers:
        assert ("<h1>" in text, '<a href="/jobs' in text, "<b>" in text) == (True, True, False)
    assert cluster.api.status()["head"] not in re.findall(r"[\w.-]+", answers[0][1])
    assert get(f"{url}/page.css")[0] == 200
    assert "<" not in get(f"{url}/api/jobs/")[1]


@pytest.mark.slow
@pytest.mark.xdist_group("dialects")  # whose cluster no other test disposes of
def test_the_page_and_the_report_have_every_job_that_is_flagged(disposable_cluster):
    cluster = disposable_cluster
    jobs = [cluster.api.submit("true") for _ in range(70)]
    cluster.api.wait(jobs)
    with closing(sqlite3.connect(cluster.home.store)) as database, database:
        make_idle = "UPDATE records SET started_at = started_at - 600 WHERE job >= ?"
        database.execute(make_idle, (int(jobs[0].id),))
    flagged = [row["id"] for row in cluster.json("efficiency")]
    assert set(flagged) >= {job.id for job in jobs}
    assert listed_on_every_page(cluster, "/shares", "Efficiency") == flagged

    cluster.rota("report", "--out", "report.html")
    table = Path("report.html").read_text().partition("Efficiency")[2]
    assert re.findall(r'<tr[^>]*><td class="n">([0-9.-]+)<', table) == flagged


SELECT = "element => getSelection().selectAllChildren(element)"


@needs("chromium")
def test_the_page_goes_on_while_text_is_selected_and_keeps_the_selection(
    disposable_cluster, browser
):
    from playwright.sync_api import expect

    job = disposable_cluster.api.submit("sleep 600")
    link, page = disposable_cluster.rota("web").stdout.strip(), browser.new_page()
    page.goto(link)
    page.goto(f"{link.partition('/?')[0]}/jobs/{job.id}")
    expect(page.locator("h1")).to_contain_text("running")
    page.locator("pre").first.evaluate(SELECT)
    job.cancel()
    expect(page.locator("h1")).to_contain_text("cancelled")
    assert "sleep 600" in page.evaluate("getSelection().toString()")
    disposable_cluster.rota("stop")
    expect(page.locator("#stale")).to_contain_text(re.compile("does not answer.*looked at"))


@needs("chromium")
def test_nothing_stays_on_the_screen_when_the_token_is_revoked(cluster, tab):
    from playwright.sync_api import expect

    job = cluster.api.submit("echo hunter2; sleep 600")
    page = tab(f"/jobs/{job.id}")
    expect(page.locator(".log")).to_contain_text("hunter2")
    cluster.api.revoke_token()
    expect(page.locator("body")).to_contain_text("revoked")
    assert "hunter2" not in page.content()


@needs("chromium")
@pytest.mark.parametrize("lines", [200, 20_000])  # the server sends only the end of the second
def test_a_growing_log_stays_where_the_reader_put_it_and_is_followed_at_its_end(
    cluster, tab, lines
):
    from playwright.sync_api import expect

    job = cluster.api.submit(f"seq {lines}; sleep 600", stdout="log")
    page = tab(f"/jobs/{job.id}")
    log = page.locator(".log")
    expect(log).to_contain_text(f"{lines - 1}\n{lines}")

    def add(word):
        with open("log", "a") as file:
            file.write(f"{word}\n" * 30)
        wait_for_refresh(page)
        wait_for_refresh(page)

    top_line = """log => {
        const text = log.querySelector("pre"), lines = text.textContent.trimEnd().split("\\n");
        const box = text.getBoundingClientRect();
        const above = log.getBoundingClientRect().top - box.top;
        return lines[Math.round(above / box.height * lines.length)];
    }"""
    log.evaluate("log => log.scrollBy(0, -1000)")
    before = log.evaluate(top_line)
    add("second")
    assert log.evaluate(top_line) == before
    expect(log).to_contain_text("second" if lines == 200 else "paused")

    log.evaluate("log => log.scrollBy(0, 1e9)")
    add("third")
    assert log.evaluate(top_line) == "third"


@needs("chromium")
def test_a_short_task_that_failed_has_a_mark_that_can_be_seen_and_clicked(cluster, tab):
    job = cluster.api.submit("false")
    job.wait()
    page = tab("/hosts?period=30d")
    mark = page.locator(f".timeline a[href='/jobs/{job.id}'] .failed").last
    assert mark.bounding_box()["width"] >= 6
    mark.click()
    page.wait_for_url(f"**/jobs/{job.id}")


@needs("chromium")
def test_a_selected_name_stays_selected_when_its_row_moves(cluster, tab):
    from playwright.sync_api import expect

    first, _ = (cluster.api.submit("true", name=f"moves-{n}", hold=True) for n in range(2))
    page = tab("/jobs?q=moves-")
    page.get_by_text("moves-0").evaluate(SELECT)
    first.cancel()
    expect(page.locator("tr").last).to_contain_text(re.compile("moves-0.*cancelled"))
    assert page.evaluate("getSelection().toString()") == "moves-0"
