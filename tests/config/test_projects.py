"""Guarantees, limits and budgets in `rota.yaml`."""

import pytest

from rota.config.site_file import export_settings, read_settings
from rota.model.errors import Invalid

EVERYTHING = """
resources: {solver: {consumable: true, cluster: 4, aliases: sv}}
preemption: {grace: 2m}
shares:
  tree:
    lab:
      guarantee: {gpus: 8, gpus/A100: 4, memory: 1T, sv: 1}
      limit: {gpus: 24.5}
      budget: {gpu_hours: 5000, cpu_hours: 0, per: quarter}
      children:
        ada: {user: true, guarantee: {gpus/a100: 4}}
"""


def test_what_is_shown_reads_back_the_same():
    settings = read_settings(EVERYTHING.encode(), "rota.yaml")
    assert read_settings(export_settings(settings)["yaml"].encode(), "shown") == settings


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("guarantee: {gpu: 8}", r'a.guarantee.gpu: "gpu" is not .* \(did you mean "gpus"\?\)'),
        ("guarantee: {gpus: -1}", "a.guarantee.gpus: an amount is 0, or from 0.001 up"),
        ("guarantee: {memory: 64}", "a.guarantee.memory: .*64"),
        ("guarantee: {gpus/: 1}", '"gpus/" is not cpus'),
        ("guarantee: {gpus/T4: 1, gpus/t4: 2}", "given twice"),
        ("guarantee: {gpus: 8}, limit: {gpus: 4}", "limit of gpus is below the guarantee of 8"),
        ("guarantee: {gpus: 2, gpus/T4: 3}", "within this one add up to gpus: 3"),
        ("guarantee: {cpus: 2}, children: {b: {guarantee: {cpus: 3}}}", "add up to cpus: 3"),
        ("limit: {cpus: 2}, children: {b: {guarantee: {cpus: 3}}}", "a.limit: the limit of cpus"),
        ("children: {default: {limit: {gpus: 1}}}", "only a named project or user"),
        ("budget: {per: week}", "a budget needs gpu_hours or cpu_hours"),
        ("budget: {gpu_hours: 1, per: decade}", "a.budget.per: "),
    ],
)
def test_a_mistake_is_refused_with_its_line(node, message):
    with pytest.raises(Invalid, match=f"rota.yaml:3: .*{message}"):
        read_settings(f"shares:\n tree:\n  a: {{{node}}}".encode(), "rota.yaml")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("preset: conservative", "conservative backfill promises start times"),
        ("retention: {history: 7d}", "retention.history must keep a whole quarter"),
    ],
)
def test_a_setting_that_would_defeat_them_is_refused(other, message):
    with pytest.raises(Invalid, match=message):
        read_settings(f"{EVERYTHING}{other}".encode(), "rota.yaml")
