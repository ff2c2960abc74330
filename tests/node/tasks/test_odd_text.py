"""Words, paths and variables that are not UTF-8, or hold what a shell would act on."""

import os
from pathlib import Path

import pytest

from rota.model.jobs.attempts import Grant
from rota.model.jobs.kinds import (
    CheckpointEnvironment,
    Checkpointing,
    Container,
    Deferral,
    Kinds,
    Tool,
)
from rota.model.jobs.request import Resources
from rota.model.messages.host_orders import QueueScripts
from rota.node.staging.protocol import Reply, TransferFailed, describe_error, unwrap_reply, wrap
from tests.support.keeper import KeeperRig, summoner

ODD = b"caf\xe9 \xc3\xa9 'a' \"b\" $c `d` \\ *\n\xff"
SHOW = b'printf "%s|" "$1" "$ODD" "$(pwd -P)"'
KINDS = {
    "plain": {},
    "script": {"script": SHOW},
    "prolog": {"scripts": QueueScripts("true", "true", 60)},
    "container": {
        "kinds": Kinds(container=Container(ODD, "env A={image} B={cwd}")),
        "script": SHOW,
    },
    "deferred": {"kinds": Kinds(Deferral(0, 1e12))},
    "tool": {"kinds": Kinds(tool=Tool(b": \xff"))},
    "checkpoint": {"kinds": Kinds(checkpoint=Checkpointing("c", CheckpointEnvironment()))},
    "parallel": {"grants": (Grant("node", "all", Resources()),), "kinds": Kinds(each_host=True)},
}


@pytest.mark.slow
@pytest.mark.parametrize("locale", [b"C", b"C.UTF-8"])
def test_odd_text_reaches_every_kind_of_task_unchanged(tmp_path, locale):
    path = f"{os.environ['PATH']}:/{os.fsdecode(ODD)}"
    keeper = KeeperRig(tmp_path / "cluster", summoner(LC_ALL=locale, PATH=path), cgroups=False)
    folder = os.path.realpath(ODD)
    os.mkdir(folder)
    try:
        for kind, fields in KINDS.items():
            words = [ODD, ODD] if "script" in fields else [b"sh", b"-c", SHOW, b"sh", ODD]
            variables, log = {b"ODD": ODD, b"LC_ALL": locale}, ODD + kind.encode()
            report = keeper.run(words, cwd=folder, stdout=log, variables=variables, **fields)
            assert (kind, report.exit_code, report.cause) == (kind, 0, None)
            written = Path(os.fsdecode(os.path.join(folder, log))).read_bytes()
            assert written == b"%s|%s|%s|" % (ODD, ODD, folder)
    finally:
        keeper.close()


def test_odd_text_in_a_cause_breaks_no_report(plain_keeper):
    for words, fields in [
        ([ODD], {}),
        ([ODD], {"kinds": Kinds(tool=Tool(b"true"))}),
        (["true"], {"cwd": b"/" + ODD}),
        (["true"], {"stdout": ODD + b"/log"}),
        (["true"], {"stdout": ODD + b"\0"}),
    ]:
        assert "caf\ufffd é 'a'" in plain_keeper.run(words, **fields).cause.message


def test_an_order_that_makes_no_sense_fails_alone(plain_keeper):
    report = plain_keeper.run([b"a\0b"], script=b"true")
    assert (report.cause.code, "embedded null" in report.cause.message) == ("setup_failed", True)
    assert plain_keeper.run("true").exit_code == 0


def test_a_worker_can_tell_of_a_file_with_an_odd_name():
    with pytest.raises(FileNotFoundError) as missing:
        Path(os.fsdecode(ODD)).read_bytes()
    with pytest.raises(TransferFailed, match="caf\ufffd é 'a'"):
        unwrap_reply(wrap(Reply(problem=describe_error(missing.value))))
