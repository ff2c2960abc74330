"""What each kind of link, and the cookie alone, lets a real browser do."""

import re
import sqlite3
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.browser import OTHER_NAME, press, wait_for_refresh
from tests.support.programs import needs

READ_ONLY = "This login is read-only, so nothing was done"


@pytest.fixture
def job(cluster):
    return cluster.api.submit("true", hold=True, at="+1h")


def state(cluster, job):
    return cluster.api.gateway.query("show", id=job.id)["state"]


def link(cluster, *options):
    return cluster.rota("web", *options).stdout.strip()


def open_job(context, link, job):
    """Logs in, in a new tab, and goes to the job's page."""
    page = context.new_page()
    page.goto(link)
    page.goto(f"{link.partition('/?')[0]}/jobs/{job.id}")
    return page


def buttons(page):
    return page.locator("main :is(button, .button):visible")


def send_hidden_form(page):
    page.locator("form[data-key=release]").evaluate("form => form.requestSubmit()")


def stored(page):
    return page.evaluate("JSON.stringify([localStorage, sessionStorage])")


def send(url, cookie, form=None):
    """Returns the status, and the headers and text, of the answer to a program with a cookie."""
    body = form and urllib.parse.urlencode(form).encode()
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, body, {"Cookie": cookie}))
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, f"{response.url}\n{response.headers}{response.read().decode()}"


@needs("chromium")
@pytest.mark.parametrize("name", ["127.0.0.1", OTHER_NAME])
def test_a_link_from_rota_web_can_act_and_leaves_no_key_in_the_address(
    cluster, browser, job, expect, name
):
    url, page = cluster.api.status()["web_url"].replace("127.0.0.1", name), browser.new_page()
    page.goto(link(cluster).replace("127.0.0.1", name))
    assert page.url == f"{url}/"
    assert "read-only" not in page.locator("footer").inner_text()

    page.goto(f"{url}/jobs")
    page.locator("[name=q]").press("Enter")
    page.wait_for_url("**/jobs?*")
    assert "key" not in page.url

    page.goto(f"{url}/jobs/{job.id}")
    press(page, "Release")
    expect(page.get_by_role("status")).to_contain_text("Released")
    assert state(cluster, job) == "waiting"


@needs("chromium")
@pytest.mark.parametrize(("options", "has_javascript"), [(["--read-only"], True), ([], False)])
def test_a_browser_without_the_page_key_has_no_buttons(
    cluster, browser, job, expect, options, has_javascript
):
    context = browser.new_context(java_script_enabled=has_javascript)
    page, url = open_job(context, link(cluster, *options), job), cluster.api.status()["web_url"]
    for path in (f"/jobs/{job.id}", "/hosts", f"/confirm/cancel?target={job.id}"):
        page.goto(url + path)
        assert "read-only" in page.locator("footer").inner_text()
        assert buttons(page).count() == 0
    expect(page.get_by_text("This login is read-only.")).to_be_visible()


@needs("chromium")
def test_a_read_only_link_takes_the_right_to_act_from_every_tab(cluster, browser, job, expect):
    context, page_key = browser.new_context(), link(cluster).partition("?key=")[2]
    first = open_job(context, link(cluster), job)
    assert (buttons(first).count(), page_key in stored(first)) == (3, True)

    second = open_job(context, link(cluster, "--read-only"), job)
    for page in (second, first):
        expect(buttons(page)).to_have_count(0)
        assert page_key not in stored(page)
        send_hidden_form(page)
        expect(page.locator(".problem")).to_contain_text(READ_ONLY)
    assert state(cluster, job) == "held"


@needs("chromium")
def test_a_page_of_an_earlier_login_does_not_act_for_the_next_one(cluster, browser, job, expect):
    context, page_key = browser.new_context(), link(cluster).partition("?key=")[2]
    first = open_job(context, link(cluster), job)
    first.route(f"**/jobs/{job.id}", lambda route: route.abort())  # It keeps the earlier page.
    expect(first.locator("#stale")).to_be_visible()

    other = cluster.api.gateway.query("token", name="other")
    try:
        second = open_job(context, f"{other['web_url']}/?key={other['page_key']}", job)
        assert page_key not in stored(second)
        expect(buttons(first)).to_have_count(0)
        send_hidden_form(first)
        expect(first.locator(".problem")).to_contain_text(READ_ONLY)
        assert state(cluster, job) == "held"
        press(second, "Release")
        expect(second.get_by_role("status")).to_contain_text("Released")
    finally:
        cluster.api.gateway.query("token", name="other", revoke=True)


@needs("chromium")
def test_the_cookie_that_another_port_receives_can_look_but_not_act(
    cluster, browser, other_site, job, expect
):
    Path("job.sh").write_text("#!/bin/sh\nexit 1 # hunter2\n")
    failed = cluster.submit("job.sh")
    failed.wait()
    token = cluster.api.gateway.query("token")
    url, requeue = token["web_url"], f"/confirm/requeue?target={failed.id}"
    page = open_job(browser.new_context(), link(cluster), job)
    page.goto(url + requeue)
    expect(page.locator("#script")).to_contain_text("hunter2")
    wait_for_refresh(page)
    assert token["page_key"] not in page.content()

    page.goto(f"http://127.0.0.1:{other_site.server_port}/")
    cookie = other_site.cookies[0]
    name, _, key = cookie.partition("=")
    assert (key, stored(page)) == (token["key"], "[{},{}]")

    for path in ("/", f"/?key={key}", "/hosts", "/login.js", "/metrics", requeue):
        status, text = send(url + path, cookie)
        assert (status, token["page_key"] in text, "hunter2" in text) == (200, False, False), path

    text = send(f"{url}/jobs/{job.id}", cookie)[1]
    assert token["page_key"] not in text
    form = {"target": job.id, "form_id": re.search(r'name="form_id" value="(\w+)"', text)[1]}
    for guess in ("", key, re.search(r'data-login="(\w+)"', text)[1]):
        status, text = send(f"{url}/actions/release", cookie, form | {"page_key": guess})
        assert (status, READ_ONLY in text) == (403, True)
    assert state(cluster, job) == "held"

    form["page_key"] = token["page_key"]
    assert send(f"{url}/actions/release", f"{name}={token['page_key']}", form)[0] == 403
    assert send(f"{url}/actions/release", cookie, form)[0] == 200
    assert state(cluster, job) == "waiting"


@needs("chromium")
@pytest.mark.parametrize("end", ["expired", "revoked"])
def test_the_end_of_a_token_ends_both_kinds_of_login(cluster, browser, job, expect, end):
    links = [link(cluster), link(cluster, "--read-only")]
    acting, looking = (open_job(browser.new_context(), each, job) for each in links)
    acting.route(f"**/jobs/{job.id}", lambda route: route.abort())  # It keeps its buttons.
    expect(acting.locator("#stale")).to_be_visible()
    if end == "revoked":
        cluster.api.revoke_token()
    else:
        with closing(sqlite3.connect(cluster.home.web_store)) as database, database:
            database.execute("UPDATE tokens SET expires_at = ?", (time.time(),))

    press(acting, "Release")
    for page in (acting, looking):
        expect(page.locator(".problem")).to_contain_text(end)
    assert [looking.goto(each).status for each in links] == [403, 403]
    assert state(cluster, job) == "held"
