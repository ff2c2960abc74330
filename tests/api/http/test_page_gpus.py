"""The overview's table of GPUs by team."""

from tests.support.browser import HOSTILE
from tests.support.scenario_pages import Visitor, section_text


def table(scenario):
    """The words of each row, without the bar's title."""
    status, text = Visitor(scenario, "bob").get("/")
    assert (status, "<img" in text) == (200, False)
    rows = text.partition('<section id="gpus"')[2].partition("</table>")[0].split("<tr")[1:]
    return [section_text(f'<section id=""{row}', "").partition(" Of all")[0] for row in rows]


def test_a_cluster_without_gpus_has_no_table(scenario):
    scenario.add_host()
    assert 'id="gpus"' not in Visitor(scenario, "bob").get("/")[1]
    scenario.add_host("big", gpus="01")
    assert "No task holds a GPU" in section_text(Visitor(scenario, "bob").get("/")[1], "gpus")


def test_without_a_share_tree_the_gpus_are_added_up_by_project(scenario):
    scenario.add_host(cpus=8, gpus="01234567")
    scenario.submit(gpus=2, project="vision")
    scenario.submit(gpus=0.5, project="vision", user="bob")
    scenario.submit(gpus=1, project=HOSTILE)
    scenario.submit(gpus=1, array="1-2")
    scenario.submit(gpus=1, user="bob")
    scenario.submit(project="no-gpus")
    scenario.submit(gpus=4, project="waiting")
    assert table(scenario) == ["Project Used", f"{HOSTILE} 1", "vision 2.5", "(no project) 3"]


def test_teams_have_the_figures_of_rota_shares(scenario):
    scenario.configure("""
        shares:
          tree:
            speech: {guarantee: {gpus: 2}, limit: {gpus: 6}}
            vision: {guarantee: {gpus: 6}}
            idle: {shares: 1}
    """)
    scenario.add_host(cpus=8, gpus="01234567")
    scenario.submit(gpus=5, project="speech", preemptible=True)
    scenario.submit(gpus=1, project="vision")
    scenario.submit(gpus=1, preemptible=True)
    assert table(scenario) == [
        "Project Used Guaranteed Borrowed Lent Limit",
        "speech 5 2 3 0 6",
        "vision 1 6 0 4 -",
        "(no project) 1 - 1 - -",
    ]


def test_nested_teams_types_and_a_users_guarantee_count_no_gpu_twice(scenario):
    scenario.configure("""
        shares:
          tree:
            lab:
              children:
                vision: {guarantee: {gpus/A100: 2}}
                carol: {user: true}
            dan: {user: true, guarantee: {gpus: 1}}
    """)
    scenario.add_host(cpus=8, gpus=dict.fromkeys("01", "A100") | dict.fromkeys("2345", "T4"))
    scenario.submit(gpus=2, gpu_type="A100", project="vision")
    scenario.submit(gpus=1, user="carol")
    scenario.submit(gpus=1, user="dan")
    assert [row.rsplit(" ", 2)[0] for row in table(scenario)[1:]] == [
        "lab 3 2",
        "lab A100 only 2 2",
        "lab/vision 2 2",
        "lab/vision A100 only 2 2",
        "dan 1 1",
    ]
