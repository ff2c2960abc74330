from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from rota.node.confine.cgroups import parse_cpu_list
from rota.node.confine.core_binding import choose_cores

# Many machines number their cores in turn, so that neighbours are in different nodes.
NODE_OF = {core: core % 2 for core in range(8)}


def choose(count, taken=(), near=()):
    return choose_cores(count, range(8), [(1, [core]) for core in taken], NODE_OF, near)


def test_a_task_stays_in_one_node_and_leaves_the_emptier_one_whole():
    assert choose(3) == [0, 2, 4]
    assert choose(2, taken=[1]) == [3, 5]
    assert choose(4, taken=[1]) == [0, 2, 4, 6]


def test_a_task_goes_near_its_gpus_if_it_fits_there():
    assert choose(2, near={1}) == [1, 3]
    assert choose(3, taken=[1, 3], near={1}) == [0, 2, 4]


def test_a_task_that_fits_in_no_node_takes_most_from_the_node_of_its_gpus():
    assert choose(5, near={1}) == [0, 1, 3, 5, 7]


@given(st.integers(1, 8), st.sets(st.integers(0, 7)), st.sets(st.integers(0, 1)))
def test_cores_are_shared_and_nodes_are_spanned_only_when_they_must_be(count, taken, near):
    chosen = set(choose(count, taken, near))
    assert len(chosen) == count
    assert len(chosen & taken) == max(count - (8 - len(taken)), 0)
    free = Counter(NODE_OF[core] for core in range(8) if core not in taken)
    if max(free.values(), default=0) >= count:
        assert len({NODE_OF[core] for core in chosen}) == 1


def test_parts_of_a_cpu_share_a_core_and_leave_the_others_whole():
    bound = []
    for cpus in (0.5, 1.25, 0.5, 0.25, 1):
        bound.append((cpus, choose_cores(cpus, range(4), bound, {}, ())))
    assert [cores for _, cores in bound] == [[0], [1, 0], [2], [0], [3]]


def test_the_kernels_lists_of_cores_are_read():
    assert parse_cpu_list(b"0-2,8,10-11\n") == {0, 1, 2, 8, 10, 11}
    assert parse_cpu_list(b"\n") == set()
