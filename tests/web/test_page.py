"""The web page, in a real browser."""

import os
import re
import shutil
import signal
import sys
import urllib.error
import urllib.request

import pytest

from tests.support.programs import needs

HOSTILE = '<img src=x onerror="document.title=1">'


@pytest.fixture
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def get(url, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_the_page_needs_a_key_which_opens_nothing_else_and_goes_with_the_token(cluster):
    job = cluster.api.submit(["ls", HOSTILE], name=HOSTILE, stderr="errors")
    job.wait()
    url, _, key = cluster.rota("web").stdout.strip().partition("/?key=")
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
    assert get(f"{url}/api/jobs/", Authorization=f"Bearer {key}")[0] == 403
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
