import os
import shutil
import subprocess
from pathlib import Path

import pytest

from rota.config.site_file import read_settings
from rota.dialects.command_links import link
from rota.dialects.gridengine.importer.convert import import_cell
from rota.dialects.gridengine.importer.input_sources import from_folder
from rota.model.errors import Invalid
from rota.model.settings.queues import Subordinate
from rota.policies.placement.host_classes import HostClasses
from tests.support.cluster import run_rota

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def dumps():
    return Path(shutil.copytree(SAMPLES / "qconf", "dumps"))


def change(path, **values):
    lines = [(line.split()[0], line) for line in path.read_text().splitlines() if line]
    path.write_text(
        "\n".join(f"{key} {values[key]}" if key in values else line for key, line in lines)
    )


def imported(folder, accounting=None):
    result = import_cell(from_folder(folder), accounting)
    return read_settings(result.yaml.encode(), "rota.yaml"), "\n".join(result.report)


def test_samples_pass_the_check_and_what_is_lost_is_listed_twice():
    done = run_rota("gridengine", "import", SAMPLES / "qconf")
    Path("rota.yaml").write_text(done.stdout)

    run_rota("config", "check", "rota.yaml")
    assert "#   queue gpu.q: s_rt 47:55:00" in done.stdout
    assert "queue gpu.q: s_rt 47:55:00" in done.stderr
    assert "suspend_count" not in done.stdout
    assert "INFINITY" not in done.stderr


def test_dumps_are_known_by_content_however_they_were_saved(dumps):
    before, _ = imported(dumps)
    for number, path in enumerate(sorted(dumps.iterdir())):
        if not path.stem.endswith("l") or "global" in path.stem:
            encoding = ("utf-16", "utf-8-sig")[number % 2]
            (dumps / str(number)).write_text(path.read_text(), encoding, newline="\r\n")
            path.unlink()

    assert imported(dumps)[0] == before


def test_values_for_single_hosts_become_overrides(dumps):
    change(
        dumps / "qconf_sq_gpu.q.txt",
        hostlist="node01 node02",
        user_lists="NONE",
        h_rt="3600,[node02=INFINITY]",
        calendar="nights,[node02=NONE]",
        prolog="/site/start $job_id",
        subordinate_list="slots=4(night.q:2:lr, all.q)",
    )
    settings, _ = imported(dumps)
    first, second = (
        HostClasses(settings).class_of(host).queues["gpu.q"] for host in ("node01", "node02")
    )

    assert (first.max_time, second.max_time) == (3600, None)
    assert (first.calendar, second.calendar) == ("nights", "")
    assert first.prolog == '/site/start "$JOB_ID"'
    assert (first.subordinate_slots, first.users) == (4, ("*",))
    assert first.subordinates[0] == Subordinate("night.q", sequence=2, victim="longest")


def test_a_hosts_slots_become_a_quota_and_small_units_are_decimal(dumps):
    change(
        dumps / "qconf_se_node01.txt", complex_values="slots=2,h_vmem=2g", load_scaling="nla=0.5"
    )
    settings, _ = imported(dumps)

    assert settings.quotas[0].rules[0].limit == {"cpus": "2"}
    assert settings.resources["h_vmem"].hosts == {"node01": "2000000000B"}
    assert settings.resources["np_load_avg"].scaling == {"node01": 0.5}


def test_what_the_check_would_refuse_is_listed_instead(dumps):
    change(dumps / "qconf_sq_night.q.txt", load_thresholds="virtual_free=1G,cpu=90", calendar="no")
    settings, report = imported(dumps)

    assert settings.queues["night.q"].load_thresholds == {"cpu": "90"}
    assert "queues.night.q.load_thresholds.virtual_free" in report
    assert 'there is no calendar "no"' in report


def test_a_missing_access_list_opens_no_queue(dumps):
    (dumps / "qconf_su_gpu_users.txt").unlink()
    settings, report = imported(dumps)

    assert (settings.queues["gpu.q"].users, settings.groups["gpu_users"]) == (("@gpu_users",), ())
    assert "access list gpu_users: there is no dump" in report


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("sq_gpu.q", {"slots": "many"}, 'gpu.q.txt:15: slots: "many" is not a whole number'),
        ("sq_gpu.q", {"slots": "1,[node01=2"}, "gpu.q.txt:15: slots: expected"),
        ("sq_gpu.q", {"h_rt": ""}, "gpu.q.txt:36: h_rt: the value is missing"),
        ("srqs", {"limit": "users bob"}, "srqs.txt:5: limit: expected filters and limits"),
        ("sstree", {"childnodes=2,3": ""}, "sstree.txt:10: childnodes: node 0 is missing"),
    ],
)
def test_a_bad_dump_is_refused_with_its_file_and_line(dumps, name, values, message):
    path = dumps / f"qconf_{name}.txt"
    change(path, **values)
    path.write_text(path.read_text().replace("childnodes=2,3", "childnodes=0"))

    with pytest.raises(Invalid, match=message):
        imported(dumps)


def test_accounting_seeds_decayed_usage_and_the_next_job_id(dumps):
    fields = (SAMPLES / "accounting").read_text().splitlines()[4].split(":")

    def record(user, job, start):
        given = {3: user, 5: job, 8: start, 9: start, 10: start + 100, 34: 4}
        return ":".join(str(given.get(at, text)) for at, text in enumerate(fields))

    Path("past").write_text(f"{record('ada', 41, 10**9)}\n{record('bob', 7, 10**9 + 168 * 3600)}\n")
    settings, _ = imported(dumps, "past")

    assert settings.scheduler.first_job_id == 42
    usage = {each.user: each.usage for each in settings.shares.earlier_usage}
    assert usage == pytest.approx({"ada": 200, "bob": 400}, rel=0.001)


def test_the_sites_default_request_carries_over(dumps):
    (dumps / "sge_request").write_text("# for all\n-cwd -l h_rt=1:00:00\n\n-N 'a: #b'\n")

    assert imported(dumps)[0].gridengine["request"] == ["-cwd -l h_rt=1:00:00", "-N 'a: #b'"]


def test_rotas_own_qconf_is_not_taken_for_a_cell(tmp_path):
    link(tmp_path / "bin", "gridengine")
    done = run_rota("gridengine", "import", status=None, env={"PATH": str(tmp_path / "bin")})

    assert done.returncode != 0
    assert "Grid Engine's qconf is not on PATH" in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(
    not (os.environ.get("SGE_ROOT") and shutil.which("qconf")), reason="needs a Grid Engine cell"
)
def test_a_live_cell_is_asked_for_its_queues():
    queues = subprocess.check_output(["qconf", "-sql"], text=True).split()
    settings = read_settings(run_rota("gridengine", "import").stdout.encode(), "rota.yaml")

    assert list(settings.queues) == queues


def test_a_complex_named_like_an_option_of_rotas_keeps_its_built_in_meaning(dumps):
    (dumps / "more").write_text("gpus gpus INT <= YES YES 0 0\n")
    change(dumps / "qconf_se_node01.txt", complex_values="gpus=2")
    settings, report = imported(dumps)

    assert "gpus" not in {*settings.resources, *settings.gridengine["resources"]}
    assert settings.gridengine["per_slot"] == {"gpus": True}
    assert "complex gpus and its values" in report
