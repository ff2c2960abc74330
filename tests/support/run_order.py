"""The order of the tests, and which of them go to the same pytest-xdist worker.

A start of Ray takes about 15 s of CPU, and an idle cluster a tenth of a core. So the tests that
use the `cluster` fixture are split into a few groups. Each group runs in one worker, always in
the same order, on one cluster that stops after the group's last test. A module with a cluster of
its own forms a group with the `xdist_group` marker.
"""

import pytest

ENDS_ITS_GROUP = pytest.StashKey[bool]()

# By the beginning of a test's path. All other tests of the `cluster` fixture form one more group.
_CLUSTER_GROUPS = {"tests/cli/": "commands"}
_SLOW_CLUSTER_GROUPS = _CLUSTER_GROUPS | {
    "tests/actors/": "restarts",
    "tests/dialects/": "dialects",
    "tests/engine/": "restarts",
    "tests/launch/": "launch",
}


def arrange(items):
    for item in items:
        if _shares_a_cluster(item) and not _group_of(item):
            item.add_marker(pytest.mark.xdist_group(_cluster_group_for(item)))

    items.sort(key=_longest_first)
    last_of_group = {_group_of(item): item for item in items if _shares_a_cluster(item)}
    for item in last_of_group.values():
        item.stash[ENDS_ITS_GROUP] = True


def _shares_a_cluster(item):
    return not {"_shared_cluster", "_conforming_cluster"}.isdisjoint(item.fixturenames)


def _is_slow(item):
    return item.get_closest_marker("slow") is not None


def _group_of(item):
    marker = item.get_closest_marker("xdist_group")
    return marker.args[0] if marker else ""


def _cluster_group_for(item):
    groups = _SLOW_CLUSTER_GROUPS if _is_slow(item) else _CLUSTER_GROUPS
    return next((groups[start] for start in groups if item.nodeid.startswith(start)), "others")


def _longest_first(item):
    """The groups, then tests that have asked for more time, then slow ones, and then the rest.

    A group has its slow tests last, so that the others meet the same cluster with or without them.
    """
    if group := _group_of(item):
        return 0, group, "disposable_cluster" in item.fixturenames, _is_slow(item)
    if timeout := item.get_closest_marker("timeout"):
        return 1, -timeout.args[0]
    return 2, not _is_slow(item)
