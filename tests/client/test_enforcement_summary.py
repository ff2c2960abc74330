from rota.client.admin.enforcement_summary import summarize

ALL = ["memory", "swap", "processes", "cpu_weights", "cores", "freeze", "kill"]


def host(name, enforced, *remedies, gpus=0, state="up"):
    load = {"enforcement": {"enforced": enforced, "remedies": list(remedies)}}
    return {"name": name, "state": state, "gpus": gpus, "load": load}


def test_hosts_that_are_alike_share_a_summary_and_those_that_are_down_have_none():
    hosts = [host(f"node{number}", ALL) for number in range(4)]
    full, none = summarize([*hosts, host("old", [], "do this"), host("gone", [], state="down")])
    assert (full.hosts, full.remedy) == ("node0 and 3 other hosts", None)
    assert "do not" not in full.text
    assert (none.hosts, none.remedy, none.limits_memory) == ("old", "do this", False)


def test_gpu_access_is_missed_only_on_a_host_with_gpus():
    (summary,) = summarize([host("gpu1", ALL, gpus=2)])
    assert summary.text.endswith("they do not handle GPU access")
    assert "as root" in summary.remedy
