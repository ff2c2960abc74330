import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.config.site_file import read_settings
from rota.model.jobs.job import Job, JobSpec, Progress
from rota.model.jobs.states import State
from rota.model.jobs.task_state_map import TaskStateMap
from rota.model.settings.ordering import OrderSettings, PriorityWeights, ShareNode, ShareSettings
from rota.model.settings.site import Settings
from rota.policies.order.backlog import Backlog
from rota.policies.order.share_tree import ShareTree

TREE = b"""
shares:
  tree:
    physics: {shares: 3}
    biology:
      children:
        genome: {shares: 2}
        ada: {shares: 1, user: true}
        default: {shares: 1}
"""
ACCOUNTS = [(user, project) for user in ("ada", "bob") for project in ("", "a", "b", "c", "x")]
amounts = st.integers(0, 1000).map(float)
usages = st.dictionaries(st.sampled_from(ACCOUNTS), amounts)


@st.composite
def trees(draw):
    def node(**children):
        return ShareNode(draw(amounts), children=children)

    return {"a": node(b=node(default=node()), default=node()), "c": node(), "default": node()}


def tree_of(text=TREE):
    return ShareTree(read_settings(text, "rota.yaml").shares)


@pytest.mark.parametrize(
    ("account", "path"),
    [
        (("bob", "physics"), "/physics"),
        (("bob", "genome"), "/biology/genome"),
        (("bob", "biology"), "/biology/bob"),
        (("ada", ""), "/biology/ada"),
        (("bob", "unheard-of"), "/bob"),
    ],
)
def test_each_account_has_its_leaf(account, path):
    assert tree_of().leaf(account).path == path


def test_unused_share_goes_to_siblings():
    tree = tree_of()
    physics, ada = tree.leaf(("bob", "physics")), tree.leaf(("ada", ""))
    assert tree.entitlements([physics, ada])[ada].long_term == 0.25
    assert tree.entitlements([ada])[ada].long_term == 1


@pytest.mark.parametrize(("factor", "expected"), [(0, 0.5), (2, 0.2 / (0.2 + 0.5))])
def test_the_compensation_factor_softly_caps_the_short_term(factor, expected):
    tree = ShareTree(
        ShareSettings(compensation_factor=factor, tree={"a": ShareNode(1), "b": ShareNode(9)})
    )
    tree.set_usage({("u", "b"): 8.1})
    a, b = tree.leaf(("u", "a")), tree.leaf(("u", "b"))
    assert tree.entitlements([a, b])[a].short_term == pytest.approx(expected)


@given(trees(), usages, st.sets(st.sampled_from(ACCOUNTS), min_size=1))
def test_targets_sum_to_one(nodes, usage, active):
    tree = ShareTree(ShareSettings(tree=nodes))
    tree.set_usage(usage)
    rows = tree.rows([tree.leaf(account) for account in active])
    leaves = [
        row for row in rows if not any(other.path.startswith(f"{row.path}/") for other in rows)
    ]
    tops = [row for row in rows if row.path.count("/") == 1]
    for level in (leaves, tops):
        for field in ("target", "long_term", "short_term"):
            assert sum(getattr(row, field) for row in level) == pytest.approx(1)


@given(
    trees(),
    usages,
    st.sampled_from(ACCOUNTS),
    amounts,
    st.sampled_from(["usage", "gridengine"]),
    st.booleans(),
)
def test_more_usage_never_improves_an_owners_place(nodes, usage, account, more, rule, weighted):
    def place(usage):
        order = OrderSettings(weights=PriorityWeights() if weighted else None)
        backlog = Backlog(
            Settings(order=order, shares=ShareSettings(rule=rule, tree=nodes)),
            lambda spec: spec.request,
        )
        jobs = [
            Job(
                n,
                JobSpec(user, "", b"", project=project or None),
                Progress(0),
                TaskStateMap.new(1, State.PENDING),
            )
            for n, (user, project) in enumerate(ACCOUNTS, 1)
        ]
        for job in jobs:
            backlog.update(job)
        backlog.set_usage(usage)
        backlog.rerank_if_due(100, 0)
        return [job.spec.account for job in sorted(jobs, key=backlog.ranking.rank)].index(account)

    assert place(usage | {account: usage.get(account, 0) + more}) >= place(usage)
