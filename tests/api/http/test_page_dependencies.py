"""The graph of a job's dependencies: what it has, and how it is drawn."""

import random
import re
from itertools import combinations

import pytest

from rota.store.queries import dependency_graph
from rota.store.reader import read_transaction
from rota.web import dependency_chart
from tests.store.queries.test_attempt_listing import submit_command
from tests.support.browser import HOSTILE
from tests.support.scenario_pages import Visitor, section_text


@pytest.fixture(autouse=True)
def _one_host(scenario):
    scenario.add_host()


def graph_of(scenario, job):
    with read_transaction(scenario.path) as database:
        return dependency_graph.with_states(database, dependency_graph.structure(database, job))


def edges(graph):
    return {(each["awaited"], each["kind"], each["dependant"]) for each in graph["edges"]}


def field(graph, name):
    return {node["id"]: node[name] for node in graph["nodes"] if node[name]}


def test_the_graph_goes_both_ways_and_stays_when_the_jobs_have_ended(scenario):
    fetch = scenario.submit()
    train = scenario.submit(after=[fetch])
    scenario.submit(after=[fetch])  # It neither waits for `train` nor is awaited by it.
    report = scenario.submit(after_any=[train], after_start=[fetch])
    alarm = scenario.submit(after_failure=[report])
    expected = {
        (fetch, "after", train),
        (train, "after_any", report),
        (fetch, "after_start", report),
        (report, "after_failure", alarm),
    }
    graph = graph_of(scenario, train)
    assert (edges(graph), graph["unfinished_dependants"]) == (expected, 1)

    scenario.finish_all()
    graph = graph_of(scenario, train)
    assert (edges(graph), graph["unfinished_dependants"]) == (expected, 0)
    succeeded = dict.fromkeys((fetch, train, report), "succeeded")
    assert field(graph, "state") == succeeded | {alarm: "cancelled"}


def test_a_dependant_may_be_an_earlier_job_but_not_one_that_only_looks_like_it(scenario):
    early, job, other = (scenario.submit(hold=True) for _ in range(3))
    scenario.submit(name=f"£job{chr(job)}", after=[other])  # as a spec would name the job
    dependencies = scenario.job(after=[job]).spec.dependencies
    scenario.alter(early, spec={"dependencies": dependencies})
    graph = graph_of(scenario, job)
    assert (edges(graph), len(graph["nodes"])) == ({(job, "after", early)}, 2)


def test_one_at_a_time_links_the_jobs_that_waited_for_each_other(scenario):
    long_ago = scenario.submit()
    scenario.finish(long_ago)
    scenario.pass_time(5)
    plain, *_ = scenario.submit(), scenario.submit(name="other"), scenario.submit(user="bob")
    first, second = (scenario.submit(one_at_a_time=True) for _ in range(2))
    expected = {(plain, "one_at_a_time", first), (first, "one_at_a_time", second)}
    for _ in ("while they wait", "after their end"):
        assert [edges(graph_of(scenario, job)) for job in (plain, first, second)] == [expected] * 3
        assert edges(graph_of(scenario, long_ago)) == set()
        scenario.finish_all()


def test_a_long_chain_is_cut_at_both_ends(scenario):
    chain = [scenario.submit()]
    for _ in range(10):
        chain.append(scenario.submit(after=chain[-1:]))
    graph = graph_of(scenario, chain[5])
    assert list(field(graph, "state")) == chain[2:9]
    assert field(graph, "more_awaited") == {chain[2]: 1}
    assert field(graph, "more_dependants") == {chain[8]: 1}


def submit_many(scenario, count, **options):
    command = scenario.job(hold=True, **options)
    jobs = [scenario.state.command(command, scenario.now).job for _ in range(count)]
    scenario.commit()
    return jobs


def test_a_wide_graph_shows_the_failed_job_and_counts_the_rest(scenario):
    awaited = [*submit_many(scenario, 2000), scenario.submit()]
    scenario.finish(awaited[-1], exit_code=1)
    job = submit_command(scenario, b"true", after_any=awaited)
    submit_many(scenario, 1500, after=[job])
    text = Visitor(scenario, "ada").get(f"/jobs/{job}")[1]
    words = section_text(text, "dependencies")
    assert re.findall(r"and [0-9,]+ more", words) == ["and 1,993 more", "and 1,492 more"]
    assert f"{awaited[-1]} job failed" in words
    assert text.count('<g class="node') == 8 + 1 + 8 + 2


def test_the_page_names_kinds_tasks_and_states_and_nothing_private(scenario):
    array = submit_command(scenario, b"train", b"--key=secret", array="1-9", name=HOSTILE)
    after_tasks = {"after": [f"{array}.3"], "after_any": [f"{array}.{n}" for n in (4, 6, 8)]}
    job = submit_command(scenario, b"true", array="1-9", after_each=[array], **after_tasks)
    text = Visitor(scenario, "bob").get(f"/jobs/{job}.2")[1]
    words = section_text(text, "dependencies")
    labels = f"after {array}.3", f"after-any {array}.4 and 2 more", "after-each"
    for part in (*labels, "of the whole array", "running", "waiting", HOSTILE):
        assert part in words
    assert f'<a href="/jobs/{array}"' in text
    assert ("secret" in text, "<img" in text) == (False, False)
    alone = submit_command(scenario, b"true")
    assert "Dependencies" not in Visitor(scenario, "bob").get(f"/jobs/{alone}")[1]


def test_a_job_that_was_pruned_is_drawn_without_a_link(scenario):
    old = scenario.submit()
    job = submit_command(scenario, b"true", after=[old])
    scenario.finish(old)
    scenario.finish(job, after=1000)
    list(scenario.store.prune(scenario.now - 500, scenario.now, lambda jobs: None))
    text = Visitor(scenario, "ada").get(f"/jobs/{job}")[1]
    assert f"{old} no longer kept" in section_text(text, "dependencies")
    assert f'href="/jobs/{old}"' not in text


def test_in_any_graph_edges_lead_to_the_right_and_no_boxes_overlap(scenario):
    chance, jobs = random.Random(1), [scenario.submit()]
    for _ in range(120):
        kinds = chance.sample(["after", "after_any", "after_start"], 2)
        options = {kind: chance.choices(jobs[-30:], k=chance.randrange(4)) for kind in kinds}
        jobs.append(scenario.submit(**options))
    for job in jobs[::6]:
        graph = graph_of(scenario, job)
        chart = dependency_chart.layout(graph)
        boxes = {box.job["id"]: box for box in chart.boxes if box.job}
        assert list(field(graph, "state")) == sorted(boxes)
        for awaited, _, dependant in edges(graph):
            assert boxes[awaited].x + boxes[awaited].width < boxes[dependant].x
        for box in chart.boxes:
            assert 0 < box.x < chart.width - box.width
            assert 0 < box.y < chart.height - box.height
        for one, other in combinations(sorted(chart.boxes, key=lambda box: box.y), 2):
            assert abs(one.x - other.x) > one.width or one.y + one.height < other.y


def test_a_circle_among_ended_jobs_is_drawn(scenario):
    first, second = scenario.submit(), scenario.submit(one_at_a_time=True)
    scenario.finish_all()
    scenario.alter(first, spec={"dependencies": scenario.job(after=[second]).spec.dependencies})
    graph = graph_of(scenario, first)
    assert len(edges(graph)) == len(dependency_chart.layout(graph).boxes) == 2
