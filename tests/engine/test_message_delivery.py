"""Sends messages from the real engine to real HTTP servers and a real mailer."""

import asyncio
import os
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from rota.config.site_file import read_settings
from rota.engine import commit_loop, message_delivery, webhook_sender
from rota.engine.commit_loop import Engine
from rota.engine.message_delivery import MessageDelivery
from rota.model.jobs.job import Target
from rota.model.messages.events import Action, Configure, Control
from rota.store.errors import WriteFailed
from tests.support.disks import failing_writes
from tests.support.programs import needs
from tests.support.scenario import ADA
from tests.support.waiting import lines, until
from tests.support.webhooks import SECRET, Receiver


class Head:
    """One life of the scheduler's engine, with its delivery of messages."""

    def __init__(self, scenario):
        self._scenario = scenario
        self.engine = Engine(scenario.store, print, head="head")
        self.delivery = MessageDelivery(self.engine)
        self._running = asyncio.create_task(self.delivery.run())

    def command(self, command):
        return self.engine.command(os.urandom(8).hex(), command)

    async def configure(self, text):
        return await self.command(Configure(ADA, read_settings(text.encode(), "rota.yaml")))

    async def end_a_job(self, *notify, name="job"):
        job = (await self.command(self._scenario.job(hold=True, notify=notify, name=name))).job
        await self.command(Control(ADA, Action.CANCEL, [Target(job)]))

    async def until(self, condition):
        return await asyncio.to_thread(until, condition, 30)

    async def problem(self):
        async with asyncio.timeout(30):
            while not (problems := self.delivery.problems):
                await asyncio.sleep(0.01)
        return problems[0]

    async def all_sent(self):
        await self.until(lambda: unsent(self._scenario) == 0)


def unsent(scenario):
    return scenario.query("SELECT count(*) FROM unsent_messages")[0][0]


def webhooks(form="json", **urls):
    entries = (f"  {name}: {{url: '{url}', format: {form}}}\n" for name, url in urls.items())
    return "webhooks:\n" + "".join(entries)


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    for name in ("_FIRST_PAUSE", "_MAX_PAUSE", "_PAUSE_AFTER_REJECTION"):
        monkeypatch.setattr(message_delivery, name, 0.01)
    monkeypatch.setattr(os, "_exit", lambda _: pytest.fail("the scheduler gave up"))


@pytest.fixture
def receiver():
    with ExitStack() as stack:
        yield lambda *answer: stack.enter_context(closing(Receiver(*answer)))


@pytest.fixture
def run(scenario):
    async def with_head(story):
        return await story(Head(scenario))

    return lambda story: asyncio.run(with_head(story))


def test_a_receiver_that_is_down_gets_the_same_message_after_a_restart(run, receiver, caplog):
    async def before(head):
        await head.configure(webhooks(lab=lab.url))
        await head.end_a_job("lab")
        await head.end_a_job("lab")
        return await head.problem()

    async def after(head):
        await head.all_sent()
        return head.delivery.problems

    lab = receiver(lambda *_: 503)
    assert run(before) == (
        'the webhook "lab" has not taken 2 messages, which will be sent again: '
        "it answered with the status 503"
    )
    lab.answer = lambda *_: 200
    assert run(after) == []
    assert [(each["id"], each["state"]) for each in lab.accepted] == [
        ("1", "cancelled"),
        ("2", "cancelled"),
    ]
    first_tries = {(key, body["message_id"]) for _, key, body in lab.tried if body["id"] == "1"}
    assert first_tries == {(lab.accepted[0]["message_id"],) * 2}
    assert "503" in caplog.text
    assert SECRET not in caplog.text


def test_receivers_that_hang_delay_no_other(run, receiver, monkeypatch):
    async def story(head):
        await head.configure(webhooks(**dict.fromkeys(slow, stuck.url), lab=lab.url))
        await head.end_a_job(*slow)
        await head.until(lambda: len(stuck.tried) == len(slow))
        await head.end_a_job("lab")
        await head.until(lambda: lab.accepted)

    monkeypatch.setattr(webhook_sender, "_TIMEOUT", 600.0)
    lab, stuck, slow = receiver(), receiver(), [f"slow{number}" for number in range(40)]
    stuck.answer = stuck.hang
    run(story)
    assert (len(stuck.tried), len(lab.accepted)) == (40, 1)


@pytest.mark.parametrize("status", [400, 500, None])  # None closes the connection.
def test_a_message_that_is_rejected_holds_up_no_other(run, receiver, monkeypatch, status):
    async def story(head):
        await head.configure(webhooks(lab=lab.url))
        await head.end_a_job("lab", name="bad")
        await head.until(lambda: lab.tried)
        await head.end_a_job("lab", name="good")
        await head.until(lambda: lab.accepted)

    monkeypatch.setattr(message_delivery, "_FIRST_PAUSE", 600.0)
    lab = receiver(lambda _, body: status if body["name"] == "bad" else 200)
    run(story)
    assert [body["name"] for *_, body in lab.tried] == ["bad", "good"]


def problem_with(run, url):
    async def story(head):
        await head.configure(webhooks(lab=url))
        await head.end_a_job("lab")
        return await head.problem()

    problem = run(story)
    assert SECRET not in problem
    assert "127.0.0.1" not in problem
    return problem


def test_a_redirect_is_not_followed(run, receiver):
    lab = receiver(lambda *_: 307)
    assert "follows no redirect" in problem_with(run, lab.url)
    assert {path for path, *_ in lab.tried} == {f"/{SECRET}"}


def test_an_answer_that_never_finishes_its_headers_times_out(run, receiver, monkeypatch):
    def drip(handler, body):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
        while not lab.closing.wait(0.01):
            handler.wfile.write(b"a")

    monkeypatch.setattr(webhook_sender, "_TIMEOUT", 0.1)
    lab = receiver(drip)
    assert "did not answer" in problem_with(run, lab.url)


def test_a_closed_port_is_reported_without_its_address(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/{SECRET}"
        assert "no connection could be made" in problem_with(run, url)


@pytest.mark.slow
@needs("openssl")
def test_a_certificate_that_is_not_trusted_is_refused(run, receiver):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -keyout key -out certificate"
    subprocess.run(make.split(), check=True, capture_output=True)
    context, lab = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), receiver()
    context.load_cert_chain("certificate", "key")
    lab.server.socket = context.wrap_socket(lab.server.socket, server_side=True)
    assert "not trusted" in problem_with(run, lab.url.replace("http", "https"))
    assert lab.tried == []


def test_only_https_goes_through_a_proxy_which_never_sees_the_path(run, receiver, monkeypatch):
    async def story(head):
        await head.configure(webhooks(plain=lab.url, tls=lab.url.replace("http", "https")))
        await head.end_a_job("plain", "tls")
        await head.until(lambda: lab.accepted and proxy.tried)

    lab, proxy = receiver(), receiver()
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://{proxy.address}")
    monkeypatch.setenv("no_proxy", "")
    run(story)
    assert {path for path, *_ in proxy.tried} == {lab.address}


def test_the_body_of_an_answer_is_not_read(run, receiver, scenario):
    def endless(handler, body):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while not lab.closing.is_set():
            handler.wfile.write(bytes(65536))

    async def story(head):
        await head.configure(webhooks(lab=lab.url))
        await head.end_a_job("lab")
        await head.all_sent()

    lab = receiver(endless)
    run(story)
    assert len(lab.tried) == 1


def test_a_name_stays_text_in_slacks_form(run, receiver):
    async def story(head):
        await head.configure(webhooks("slack", lab=lab.url))
        await head.end_a_job("lab", name="<!channel> <https://a.invalid|b> &\n")
        await head.all_sent()

    lab = receiver()
    run(story)
    (body,) = lab.accepted
    assert body["text"] == (
        "Job 1 (&lt;!channel&gt; &lt;https://a.invalid|b&gt; &amp;?) was cancelled\n"
        "User: ada; Cluster: head; Reason: cancelled"
    )
    assert (body["mrkdwn"], body["blocks"][0]["text"]["type"]) == (False, "plain_text")


def test_messages_wait_for_a_removed_webhook_and_go_to_its_new_url(run, receiver, scenario):
    async def story(head):
        await head.configure(webhooks(lab=old.url))
        job = (await head.command(scenario.job(hold=True, notify=("lab",)))).job
        assert 'the webhook "lab" is gone' in (await head.configure("")).notes[0]
        await head.command(Control(ADA, Action.CANCEL, [Target(job)]))
        assert "no longer in the settings" in await head.problem()
        await head.configure(webhooks(lab=new.url))
        await head.all_sent()

    old, new = receiver(), receiver()
    run(story)
    assert (len(old.tried), len(new.accepted)) == (0, 1)


def test_a_message_is_dropped_and_logged_in_the_end(run, receiver, monkeypatch, caplog):
    async def story(head):
        await head.configure(webhooks(lab=receiver(lambda *_: 404).url))
        await head.end_a_job("lab")
        await head.problem()
        monkeypatch.setattr(message_delivery, "_GIVE_UP_AFTER", 0.0)
        await head.all_sent()
        assert head.delivery.problems == []

    run(story)
    assert "this is dropped: job 1" in caplog.text


def test_nothing_is_sent_before_the_end_is_on_disk(run, receiver, scenario, monkeypatch):
    async def story(head):
        await head.configure(webhooks(lab=lab.url))
        job = (await head.command(scenario.job(hold=True, notify=("lab",)))).job
        with failing_writes():
            with pytest.raises(WriteFailed):
                await head.command(Control(ADA, Action.CANCEL, [Target(job)]))
            assert not await head.engine.commit_soon()
            assert lab.tried == []
        await head.until(lambda: lab.accepted)
        await head.all_sent()

    monkeypatch.setattr(commit_loop, "_TRY_AGAIN_AFTER", 0.01)
    lab = receiver()
    run(story)
    assert len(lab.tried) == 1


def test_a_bad_address_holds_up_no_other_mail_and_is_not_shown_to_everybody(run):
    async def story(head):
        await head.configure(f"jobs: {{mailer: sh {Path.cwd()}/mailer}}")
        await head.end_a_job("bad@lab.org", "ada@lab.org", name="$(touch ran)")
        await head.until(lambda: lines("mail"))
        return await head.problem()

    Path("mailer").write_text('[ "$3" = bad@lab.org ] && exit 67; echo "$@" >>mail')
    problem = run(story)
    assert lines("mail") == ["-s Job 1 ($(touch ran)) was cancelled ada@lab.org"]
    assert problem.endswith("1 message, which will be sent again: it exited with status 67")
    assert "@" not in problem
