"""qstat and qacct show the limits that a job got, whoever set them."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest


def held(q, options=""):
    return q(f"qsub -terse -cwd -h {options} -b y true").stdout.strip()


def hard_list(q, job):
    return re.search(r"(?m)^hard resource_list: +(.*)$", q(f"qstat -j {job}").stdout)[1]


@pytest.fixture
def defaults(configure):
    configure("queues: {all.q: {default_memory: 1536M, default_time: 1h, default_cpu_time: 10m}}")


def test_every_view_shows_a_queues_default_limits(q, cluster, defaults):
    job, limits = held(q), {"h_rt": "3600", "h_cpu": "600", "h_rss": "1536M"}
    assert hard_list(q, job) == "h_rt=3600,h_cpu=600,h_rss=1536M"
    assert dict(re.findall(r"(h_\w+)=(\w+)", q("qstat -r").stdout)) == limits

    listed = ElementTree.fromstring(q("qstat -r -xml").stdout).iter("hard_request")
    assert {each.get("name"): each.text for each in listed} == limits
    detailed = ElementTree.fromstring(q(f"qstat -j {job} -xml").stdout).iter("qstat_l_requests")
    assert {each.findtext("CE_name"): each.findtext("CE_stringval") for each in detailed} == limits

    q(f"qrls {job}")
    cluster.api.wait([job])
    assert "-l h_rt=3600,h_cpu=600,h_rss=1536M" in q(f"qacct -j {job}").stdout


@pytest.mark.parametrize(
    "options", ["-l h_vmem=1g", "-l h_vmem=1G,slots=2", "-pe smp 2 -l h_vmem=1G,mem_free=1M"]
)
def test_a_request_that_was_granted_stays_as_it_was_written(q, cluster, defaults, options):
    job, expected = held(q, options), f"{options.split()[-1]},h_rt=3600,h_cpu=600"
    assert hard_list(q, job) == expected
    q(f"qrls {job}")
    cluster.api.wait([job])
    assert re.search(r"-l (\S+)", q(f"qacct -j {job}").stdout)[1] == expected


def test_a_limit_that_rota_changed_takes_the_place_of_the_one_that_was_written(q, cluster):
    job = held(q, "-l walltime=60,h_vmem=1G")
    cluster.rota("alter", job, "--memory", "2G", "--time", "5m")
    assert hard_list(q, job) == "h_rt=300,h_rss=2G"

    Path("job.sh").write_text("#$ -l h_rt=60\n#ROTA --time 2m\ntrue\n")
    assert hard_list(q, cluster.submit("--hold", "job.sh").id) == "h_rt=120"
