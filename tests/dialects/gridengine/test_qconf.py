import getpass
import os
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from rota.dialects.command_links import link
from tests.support.cluster import run_rota
from tests.support.waiting import until

SAMPLES = Path(__file__).parent / "samples" / "qconf"

# By dump, the keys that come back otherwise: they are not carried over, or are measured.
DIFFERENT = {
    "-sq all.q": {"rerun"},
    "-sq all.q@node01": {"rerun"},
    "-sq gpu.q": {"ckpt_list", "s_rt"},
    "-sq night.q": {"ckpt_list", "priority", "qtype"},
    "-se node01": {"load_values", "processors"},
    "-sckpt restartable": {"ckpt_dir", "signal", "when"},
    "-srqs": {"description"},
}
SAME = [
    "-sql", "-spl", "-sul", "-sprjl", "-sstree", "-sp smp", "-sp mpi", "-scal nights",
    "-shgrp @allhosts", "-shgrp @compute", "-su gpu_users", "-su biology", "-suser alice",
    "-sprj genome", "-sprj vision", "-se global",
]  # fmt: skip


@pytest.fixture
def ask(cluster, tmp_path):
    link(tmp_path / "bin", "gridengine")

    def run(line, status=0):
        name, *words = line.split()
        done = subprocess.run(
            [tmp_path / "bin" / name, *words],
            env=os.environ | cluster.env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def apply(request):
    return request.getfixturevalue("configure")


def sample(options):
    return (SAMPLES / f"qconf_{re.sub('[ @]+', '_', options[1:])}.txt").read_text()


def fields(text):
    lines = re.sub(r"\\\n *", "", text).splitlines()
    return dict(line.strip().split(None, 1) for line in lines if len(line.split()) > 1)


def without(keys, text):
    lines = re.sub(r"\\\n *", "", text).splitlines()
    return [line.rstrip() for line in lines if line.split()[0] not in keys]


def test_a_default_cluster_has_one_queue_with_its_hosts_cpus(ask, cluster):
    (host,) = cluster.host_states()
    queue = fields(ask("qconf -sq all.q"))

    assert ask("qconf -sql -sel") == f"all.q\n{host}\n"
    assert (queue["hostlist"], queue["slots"], queue["h_rt"]) == (host, "4", "INFINITY")
    assert queue["pe_list"] == "smp mpi"
    assert fields(ask(f"qconf -se {host}"))["processors"] == "4"
    assert ask("qconf -sm") == f"{getpass.getuser()}\n"


@pytest.mark.slow
def test_imported_samples_are_shown_again(ask, apply):
    apply(run_rota("gridengine", "import", SAMPLES).stdout)

    for options in SAME:
        assert ask(f"qconf {options}") == sample(options)
    for options, keys in DIFFERENT.items():
        assert without(keys, ask(f"qconf {options}")) == without(keys, sample(options))
    for options, keys in {"-ssconf": {"params"}, "-sconf": {"execd_spool_dir"}}.items():
        shown = without(keys, ask(f"qconf {options}"))
        assert len(shown) > 15
        assert set(shown) <= set(sample(options).splitlines())
    rows = [row for row in ask("qconf -sc").splitlines() if "load_" not in row]
    assert set(rows) <= set(sample("-sc").splitlines())
    assert {"gpu", "h_vmem", "matlab", "ssd", "slots"} <= {row.split()[0] for row in rows}
    assert ask("qconf -shgrp_resolved @allhosts") == "node01\n"


def test_rotas_own_forms_are_shown_in_grid_engines(ask, apply, cluster):
    (host,) = cluster.host_states()
    apply("""
        calendars: {rest: {week: ["sat 2-4 suspended"], year: ["2030-01-02..2030-12-26 on"]}}
        queues:
          low: {overrides: {"*": {max_time: 90m, max_memory: 1.5GiB}}}
          top: {subordinate_slots: 3, subordinates: [{queue: low, victim: longest}]}
    """)

    low, calendar = fields(ask("qconf -sq low")), fields(ask("qconf -scal rest"))
    assert low["h_rt"] == f"INFINITY,[{host}=01:30:00]"
    assert fields(ask(f"qconf -sq low@{host}"))["h_vmem"] == "1536M"
    top = fields(ask("qconf -sq top"))
    assert top["subordinate_list"] == "slots=3(low:0:lr)"
    assert (low["xuser_lists"], top["xuser_lists"]) == ("NONE", "*")  # it is for operators
    assert (calendar["week"], calendar["year"]) == ("sat=2-4=suspended", "2.1.2030-26.12.2030=on")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("qconf -sq no", 'No cluster queue or queue instance matches the phrase "no"'),
        ("qconf -sp no", "no is not a parallel environment"),
        ("qconf -sp", 'no option argument provided to "-sp"'),
        ("qconf -srqs", "No resource quota set found"),
        ("qconf -scall", "no calendar defined"),
        ("qconf -bogus", 'invalid option argument "-bogus"'),
        ("qconf -mattr queue slots 1 all.q", "edit rota.yaml and run `rota config apply`"),
        ("qrstat -ar 999", "Following advance reservations do not exist:\n999"),
        ("qrstat -ar x", "must be an unsigned integer"),
        ("qrdel 999", 'denied: advance_reservation "999" does not exist'),
    ],
)
def test_mistakes_are_refused_in_grid_engines_words(ask, line, words):
    assert words in ask(line, status=1)


def test_qquota_shows_what_is_in_use(ask, apply, cluster):
    apply("quotas: [{name: a&b, users: ['*'], queues: [all.q], each: users, limit: {cpus: 3}}]")
    assert ask("qquota") == ""
    cluster.api.submit("sleep 60", cpus=2)
    until(cluster.api.quotas)

    row = f"a&b/1              slots=2/3            users {getpass.getuser()} queues all.q"
    assert ask("qquota").splitlines()[2:] == [row]
    assert ask("qquota -u daemon") == ask("qquota -q other") == ask("qquota -l gpu") == ""
    (rule,) = ElementTree.fromstring(ask("qquota -u * -xml"))
    assert rule.get("name") == "a&b/1"
    assert rule[-1].attrib == {"resource": "slots", "limit": "3", "value": "2"}


def test_a_reservation_is_listed_until_qrdel_cancels_it(ask, cluster):
    id = cluster.api.reserve(name="a<b", at="+1h", time="2h", cpus=2)
    (host,) = cluster.host_states()

    row = ask("qrstat").splitlines()[2].split()
    assert row[:4] + row[-1:] == [id, "a<b", getpass.getuser(), "w", "02:00:00"]
    assert ask("qrstat -u daemon") == ""
    assert fields(ask(f"qrstat -ar {id}"))["granted_slots_list"] == f"all.q@{host}=2"
    assert ElementTree.fromstring(ask(f"qrstat -ar {id} -xml")).findtext("*/name") == "a<b"
    assert ask("qrdel a<b") == f"{getpass.getuser()} has deleted advance_reservation {id}\n"
    until(lambda: ask("qrstat") == "")


def test_a_job_runs_on_the_imported_site(ask, apply, cluster):
    (host,) = cluster.host_states()
    text = run_rota("gridengine", "import", SAMPLES).stdout.replace("node01", host)
    apply(re.sub(r" *\w+_thresholds:.*\n", "", text))  # the machine may be busy
    job = cluster.api.submit("true")

    assert cluster.api.wait([job], timeout=30)[0].state == "succeeded"
    assert fields(ask(f"qconf -sq all.q@{host}"))["slots"] == "6"
