"""`--notify` on a real cluster."""

import json
from contextlib import closing
from pathlib import Path

from tests.support.waiting import gated, lines, open_gate, until
from tests.support.webhooks import SECRET, Receiver


def test_a_flag_a_directive_and_a_keyword_each_tell_their_targets(cluster, configure):
    Path("mailer").write_text(f'echo "$2 to $3" >>{Path.cwd()}/mail')
    Path("job.sh").write_text("#!/bin/sh\n#ROTA --notify lab\n#ROTA --notify ada@lab.org\nexit 3")
    with closing(Receiver()) as lab:
        mailer = f"jobs: {{mailer: sh {Path.cwd()}/mailer}}"
        configure(f"{mailer}\nwebhooks: {{lab: {{url: '{lab.url}'}}}}")
        cluster.submit("--notify", "none", "job.sh").wait()
        assert "is empty" in cluster.rota("submit", "--notify=", "true", status=2).stderr
        script = cluster.submit("job.sh")
        array = cluster.api.submit("true", array="1-3", notify="lab")
        altered = cluster.api.submit(gated("a"))
        cluster.rota("alter", altered.id, "--notify", "lab")
        open_gate("a")
        until(lambda: len(lab.accepted) == 3 and lines("mail"))

    posts = {each["id"]: each for each in lab.accepted}
    assert posts.keys() == {script.id, array.id, altered.id}
    assert (posts[script.id]["exit_code"], posts[array.id]["tasks"]["succeeded"]) == (3, 3)
    assert lines("mail") == [f"Job {script.id} (job.sh) failed to ada@lab.org"]
    assert cluster.json("show", script.id)["notify"] == ["lab", "ada@lab.org"]


def test_a_failing_webhook_shows_in_the_status_and_its_url_shows_nowhere(cluster, configure):
    with closing(Receiver(lambda *_: 503)) as lab:
        configure(f"webhooks: {{chat: {{url: '{lab.url}'}}}}")
        configure(shown := cluster.rota("config", "show").stdout)
        cluster.api.submit("true", notify=["chat"])
        until(lambda: "503" in json.dumps(status := cluster.api.status()) and status)
        logs = [path.read_text() for path in Path(cluster.home.logs).glob("*.log")]
        seen = [shown, cluster.api.status(), list(cluster.api.events(follow=False)), *logs]
        assert SECRET not in str(seen)
        assert lab.address not in str(seen)

        lab.answer = lambda *_: 200
        until(lambda: lab.accepted and "chat" not in str(cluster.api.status()["problems"]))
