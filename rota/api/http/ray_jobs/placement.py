"""Turns the resources and label selectors of a Ray submission into options that choose hosts."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rota.api.http.ray_jobs.submission import RaySubmission
from rota.capacity.ray_nodes import ACCELERATOR_LABEL, ACCELERATOR_RESOURCE, ID_LABEL, Node
from rota.model.cluster.resources import NO_VALUE
from rota.model.errors import Refused
from rota.model.units import first_few
from rota.policies.placement.gpu_selection import is_type
from rota.protocol.replies import HostRow

Options = dict[str, Any]

_NODE_RESOURCE, _HEAD = "node:", "__internal_head__"
_MOST_NAMED = 10
_LIST = re.compile(r"in\(([^()]*)\)")
_VALUE = re.compile(r"[\w.-]*", re.ASCII)


class Cluster(NamedTuple):
    hosts: list[HostRow]
    head: str
    resources: Collection[str]
    nodes: list[Node]  # Ray's nodes, if the submission selects by their ids


def placement(given: RaySubmission, cluster: Cluster, *, has_gpus: bool) -> Options:
    options: Options = {}
    resources: dict[str, str] = {}
    host_sets: dict[str, set[str]] = {}  # the hosts that meet each condition, by its text

    for key, selector in (given.entrypoint_label_selector or {}).items():
        is_negated, values = _read_selector(key, selector)
        if key == ID_LABEL:
            found = _hosts_of_nodes(cluster, values or [selector])
            everyone = {host.name for host in cluster.hosts}
            host_sets[f"{key}={selector}"] = everyone - found if is_negated else found
        elif values is None:  # It is one of rota's own expressions.
            resources[key] = selector
        elif key in cluster.resources or not _takes_no_label(is_negated, values):
            resources[key] = _expression(is_negated, values)

    for name, amount in (given.entrypoint_resources or {}).items():
        if not amount:
            continue
        if name.startswith(_NODE_RESOURCE):
            host_sets[name] = _hosts_at(cluster, name.removeprefix(_NODE_RESOURCE))
        elif not name.startswith(ACCELERATOR_RESOURCE):
            resources[name] = f"{amount:.15g}"
        else:
            kind = name.removeprefix(ACCELERATOR_RESOURCE)
            with_gpus = {host.name for host in cluster.hosts if _has_gpu(host, kind)}
            labelled = {
                host.name for host in cluster.hosts if host.labels.get(ACCELERATOR_LABEL) == kind
            }
            if has_gpus and (with_gpus or not labelled):  # The autoscaler can meet a GPU type too.
                earlier = options.get("gpu_type")
                options["gpu_type"] = kind if earlier is None else f"{earlier}&{kind}"
            else:
                host_sets[name] = with_gpus | labelled

    if host_sets:
        options["host"] = _common(host_sets, cluster.hosts)
    if resources:
        options["resource"] = list(map(list, resources.items()))
    return options


def _read_selector(key: str, selector: str) -> tuple[bool, list[str] | None]:
    """Returns whether a selector is negated, and its values if it has one of Ray's forms.

    Those are `a`, `!a`, `in(a,b)` and `!in(a,b)`.
    """
    rest = selector.removeprefix("!")
    listed = _LIST.fullmatch(rest)
    values = [value.strip() for value in listed[1].split(",")] if listed else [rest]
    is_rays = all(map(_VALUE.fullmatch, values)) and (listed is None or all(values))
    if not is_rays and rest.startswith("in("):
        raise Refused(f'entrypoint_label_selector: {key}: write "{selector}" as in(a,b)')
    return rest != selector, values if is_rays else None


def _takes_no_label(is_negated: bool, values: list[str]) -> bool:
    """In Ray, a negated selector takes the nodes that lack the label."""
    return is_negated != (values == [""])


def _expression(is_negated: bool, values: list[str]) -> str:
    if values == [""]:
        return "*" if is_negated else NO_VALUE
    either = "|".join(values)
    return f"!({either})|{NO_VALUE}" if is_negated else either


def _hosts_at(cluster: Cluster, address: str) -> set[str]:
    if address == _HEAD:
        return {cluster.head}
    return {host.name for host in cluster.hosts if host.address == address}


def _hosts_of_nodes(cluster: Cluster, ids: list[str]) -> set[str]:
    found: set[str] = set()
    for node in (node for node in cluster.nodes if node.id in ids):
        there = _hosts_at(cluster, node.address)
        found |= there & {node.name} or there  # Several nodes can share a machine.
    return found


def _has_gpu(host: HostRow, kind: str) -> bool:
    return any(is_type(kind, name) for name in host.gpu_types.values())


def _common(host_sets: Mapping[str, set[str]], hosts: list[HostRow]) -> list[str]:
    if common := set.intersection(*host_sets.values()):
        return sorted(common)
    known = first_few([f"{host.name} at {host.address}" for host in hosts], _MOST_NAMED)
    raise Refused(f"no host has {' and '.join(host_sets)}; the hosts are {known}")
