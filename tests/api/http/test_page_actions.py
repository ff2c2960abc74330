"""The page's buttons, in a real browser on a real cluster."""

import os
import re
import signal
import urllib.parse
from pathlib import Path

import pytest

from tests.support.browser import HOSTILE, OTHER_NAME, press, wait_for_refresh
from tests.support.programs import needs
from tests.support.waiting import lines, until
from tests.support.web import call


def shown(cluster, job):
    return cluster.api.gateway.query("show", id=job.id)


def buttons(page):
    return page.locator("#actions :is(button, a):visible").all_inner_texts()


@needs("chromium")
def test_a_job_is_held_released_given_a_priority_and_cancelled(cluster, tab, expect):
    first = cluster.api.submit("sleep 600", name=HOSTILE, cpus=4)
    job = cluster.api.submit("true", after=[first.id])
    page, errors = tab(f"/jobs/{job.id}"), []
    page.on("console", lambda message: errors.append(message.text))
    assert buttons(page) == ["Hold", "Cancel…", "Set priority"]

    press(page, "Hold")
    expect(page.get_by_role("status")).to_contain_text(f"Held job {job.id}.")
    assert shown(cluster, job)["state"] == "held"
    assert buttons(page) == ["Release", "Cancel…", "Set priority"]
    press(page, "Release")
    expect(page.get_by_role("status")).to_contain_text(f"Released job {job.id}.")
    assert shown(cluster, job)["state"] == "waiting"

    page.get_by_label("Priority").fill("5000")
    press(page, "Set priority")
    expect(page.locator("#outcome")).to_contain_text(re.compile("Nothing was.*most 1024", re.S))
    page.get_by_label("Priority").clear()
    page.keyboard.type("-")
    wait_for_refresh(page)
    page.keyboard.type("7")
    wait_for_refresh(page)
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text(f"priority of job {job.id} to -7.")
    assert shown(cluster, job)["priority"] == -7

    page.locator(f".graph a[href='/jobs/{first.id}']").click()
    expect(page.locator("h1")).to_contain_text("running")
    press(page, "Cancel…")
    expect(page.locator("#confirmation")).to_contain_text(HOSTILE)
    expect(page.locator("#confirmation")).to_contain_text("This stops the job")
    expect(page.locator("#confirmation")).to_contain_text("a dependency of 1 unfinished job")
    page.get_by_role("button", name="Cancel the job").hover()
    page.mouse.down(click_count=2)  # as if the click that opened this page had been a double one
    page.mouse.up(click_count=2)
    wait_for_refresh(page)
    assert shown(cluster, first)["state"] == "running"
    press(page, "Cancel the job")
    expect(page.get_by_role("status")).to_contain_text(f"Cancelled job {first.id}.")
    expect(page.locator(".graph .node.cancelled")).to_have_count(2)
    expect(page.locator("#actions")).to_have_count(0)
    assert (page.locator("img").count(), errors) == (0, [])
    press(page, "Dismiss")
    expect(page.locator("#outcome")).to_have_count(0)


@needs("chromium")
def test_failed_tasks_run_the_stored_script_again_and_only_once(cluster, tab, expect):
    script = "#!/bin/sh\necho $ROTA_TASK_ID >> runs\n[ $ROTA_TASK_ID = 2 ] # </pre><img src=x>\n"
    Path("job.sh").write_text(script)
    job = cluster.submit("--array", "1-3", "job.sh")
    job.wait()
    Path("job.sh").write_text("#!/bin/sh\necho edited >> runs\n")

    page = tab(f"/jobs/{job.id}")
    press(page, "Requeue failed tasks…")
    expect(page.locator("#confirmation")).to_contain_text("This runs 2 failed tasks again")
    expect(page.locator("#confirmation")).to_contain_text(re.compile("stored copy of .*job.sh"))
    assert page.locator("#script pre").text_content() == script
    form_id = page.locator("[name=form_id]").input_value()
    wait_for_refresh(page)
    assert page.locator("[name=form_id]").input_value() == form_id
    with page.expect_request("**/actions/requeue") as sent:
        page.get_by_role("button", name="Requeue 2 tasks").dblclick()
    expect(page.get_by_role("status")).to_contain_text(f"Requeued 2 tasks of job {job.id}.")
    job.wait()
    assert sorted(lines("runs")) == ["1", "1", "2", "3", "3"]

    form = dict(urllib.parse.parse_qsl(sent.value.post_data))
    again = page.request.post(sent.value.url, form=form)
    assert f"Requeued 2 tasks of job {job.id}." in again.text()
    job.wait()
    assert len(lines("runs")) == 5


@needs("chromium")
def test_a_button_works_again_after_going_back_to_its_page(cluster, tab, expect):
    job = cluster.api.submit("true", hold=True, at="+1h")
    page = tab(f"/jobs/{job.id}")
    press(page, "Release")
    expect(page.get_by_role("status")).to_contain_text("Released")
    job.hold()
    page.go_back()
    press(page, "Release")
    expect(page.get_by_role("status")).to_contain_text("Released")
    assert shown(cluster, job)["state"] == "waiting"


@needs("chromium")
def test_a_host_is_drained_and_undrained(cluster, tab, expect):
    job = cluster.api.submit("sleep 600", gpus=1, project="vision")
    until(lambda: shown(cluster, job)["state"] == "running")
    page = tab("/")
    expect(page.locator("#gpus tr").last).to_have_text(re.compile(r"vision\s*1\s*$"))
    (host,) = cluster.host_states()
    page.get_by_role("link", name="Hosts").click()
    press(page, "Drain…")
    expect(page.locator("#confirmation")).to_contain_text("its 4 CPUs and 2 GPUs")
    expect(page.locator("#confirmation")).to_contain_text("It has 1 task now")
    page.get_by_label("Reason").fill(HOSTILE)
    wait_for_refresh(page)
    try:
        press(page, "Drain the host")
        expect(page.get_by_role("status")).to_contain_text(f"Drained host {host}")
        assert f"draining {HOSTILE}" in page.locator("#hosts").text_content()
        assert [(h["state"], h["reason"]) for h in cluster.api.hosts()] == [("draining", HOSTILE)]
        press(page, "Undrain")
        expect(page.get_by_role("status")).to_contain_text(f"Undrained host {host}")
        assert cluster.host_states() == {host: "up"}
    finally:
        cluster.api.operate("undrain", host)


@needs("chromium")
def test_an_open_confirmation_outlasts_a_scheduler_that_is_down(cluster, tab, expect):
    (host,) = cluster.host_states()
    page = tab(f"/confirm/drain?target={host}")
    page.get_by_label("Reason").fill("a new di")
    (scheduler,) = cluster.pids("scheduler")
    os.kill(scheduler, signal.SIGSTOP)
    try:
        expect(page.locator("#stale")).to_contain_text("The scheduler is down")
    finally:
        os.kill(scheduler, signal.SIGCONT)
    expect(page.locator("#stale")).to_be_hidden()
    expect(page.get_by_label("Reason")).to_have_value("a new di")


@needs("chromium")
@pytest.mark.parametrize("name", ["127.0.0.1", OTHER_NAME])  # The second gets no Sec-Fetch-Site.
def test_a_page_on_another_port_cannot_act_even_with_the_page_key(
    cluster, browser, other_site, expect, name
):
    job = cluster.api.submit("true", hold=True, at="+1h")
    link = cluster.rota("web").stdout.strip().replace("127.0.0.1", name)
    url, page = link.partition("/?")[0], browser.new_page()
    page.goto(link)
    page.goto(f"{url}/jobs/{job.id}")
    form = page.locator("form[data-key=release]").evaluate("form => form.outerHTML")
    form = form.replace('action="/', f'action="{url}/')
    key = link.partition("?key=")[2]
    form = form.replace("</form>", f'<input type="hidden" name="page_key" value="{key}"></form>')

    for head in ("", '<meta name="referrer" content="no-referrer">'):
        other_site.text = f"{head}<main>{form}</main>"
        page.goto(f"http://{name}:{other_site.server_port}/")
        with page.expect_response("**/actions/release") as answer:
            press(page, "Release")
        headers = answer.value.request.all_headers()
        assert ("cookie" in headers, "sec-fetch-site" in headers) == (True, name != OTHER_NAME)
        assert answer.value.status == 403
        expect(page.locator(".problem")).to_contain_text("Another site has sent this form")
    assert shown(cluster, job)["state"] == "held"

    page.goto(f"{url}/jobs/{job.id}")
    press(page, "Release")
    expect(page.get_by_role("status")).to_contain_text("Released")


def test_a_form_that_is_sent_again_changes_nothing_unless_its_value_differs(cluster):
    job = cluster.api.submit("true", hold=True)
    text = call(cluster, "GET", f"/jobs/{job.id}")[1].partition("/actions/priority")[2]
    form_id = re.search(r'name="form_id" value="([^"]*)"', text)[1]
    page_key = cluster.api.gateway.query("token")["page_key"]
    fields = {"form_id": form_id, "page_key": page_key, "target": job.id}

    def send(priority):
        form = urllib.parse.urlencode(fields | {"priority": priority})
        assert call(cluster, "POST", "/actions/priority", form.encode())[0] == 200
        return shown(cluster, job)["priority"]

    assert [send(-1), send(-2), send(-1)] == [-1, -2, -2]
