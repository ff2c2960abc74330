"""Fetches the cluster's settings and hosts when they are first needed, and resolves host names."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from rota.client.cluster import Cluster
from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.config_name_mapping import COMPLEXES, TYPES
from rota.dialects.gridengine.qconf_output.layout import resource_value
from rota.model.wildcards import list_matches_host

_BUILT_IN_TYPES = {"memory": "size", "scratch_free": "size"}


class Site:
    def __init__(self) -> None:
        self.cluster = Cluster()

    @cached_property
    def settings(self) -> Fields:
        return dict(self.cluster.gateway.query("settings")["values"])

    @cached_property
    def hosts(self) -> dict[str, Fields]:
        return {host["name"]: host for host in self.cluster.hosts()}

    @cached_property
    def named_hosts(self) -> list[str]:
        """Lists the hosts that have joined, and those that only the settings name so far."""
        settings = self.settings
        lists = [*settings["host_groups"].values()]
        lists += [queue["hosts"] for queue in settings["queues"].values()]
        for resource in settings["resources"].values():
            lists += [resource["hosts"], resource["scaling"]]
        named = (name for each in lists for name in each if is_plain(name) and name[0] != "@")
        return sorted({*self.hosts, *named})

    def find_host(self, word: str) -> str | None:
        """Matches the full name first, and then the name without its domain."""
        for length in (None, 1):
            for name in self.named_hosts:
                if name.lower().split(".")[:length] == word.lower().split(".")[:length]:
                    return name
        return None

    def covers(self, expressions: Iterable[str], host: str) -> bool:
        return list_matches_host(expressions, host, self.settings["host_groups"])

    def resolved(self, expressions: list[str]) -> list[str]:
        return [name for name in self.named_hosts if self.covers(expressions, name)]

    def host_list(self, expressions: list[str]) -> list[str]:
        """Grid Engine's lists have hosts and groups, but no patterns."""
        return expressions if all(map(is_plain, expressions)) else self.resolved(expressions)

    def matching(self, keys: Iterable[str], host: str) -> list[str]:
        """Returns the keys that cover a host. A later key wins, so the host's own name is last."""
        found = [key for key in keys if self.covers([key], host)]
        return sorted(found, key=lambda key: key.lower() == host.lower())

    def type_of(self, word: str) -> str:
        for name, resource in self.settings["resources"].items():
            if word == name or word in resource["aliases"]:
                if resource["type"] or resource["exclusive"]:
                    return str(resource["type"] or "flag")
                word = name
        if word in COMPLEXES:
            return TYPES[COMPLEXES[word].type]
        return _BUILT_IN_TYPES.get(word, "number")

    def formatted(self, values: Mapping[str, str]) -> dict[str, str]:
        return {name: resource_value(self.type_of(name), text) for name, text in values.items()}


def is_plain(expression: str) -> bool:
    return not set(expression) & set("*?[|&!(")
