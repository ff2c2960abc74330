"""The settings in force and the hosts, each fetched when it is first needed."""

from __future__ import annotations

from functools import cached_property

from rota.client.cluster import Cluster
from rota.dialects.gridengine.qconf_output.layout import written
from rota.dialects.gridengine.qconf_output.name_mapping import COMPLEXES, TYPES
from rota.model.wildcards import names_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    Fields = dict[str, Any]

_TYPES_OF_ROTAS_OWN = {"memory": "size", "scratch_free": "size"}


class Site:
    def __init__(self) -> None:
        self.cluster = Cluster()

    @cached_property
    def settings(self) -> Fields:
        return dict(self.cluster.gateway.ask("settings")["values"])

    @cached_property
    def hosts(self) -> dict[str, Fields]:
        return {host["name"]: host for host in self.cluster.hosts()}

    @cached_property
    def named_hosts(self) -> list[str]:
        """Those that have joined, and those that the settings wait for."""
        settings = self.settings
        lists = [*settings["host_groups"].values()]
        lists += [queue["hosts"] for queue in settings["queues"].values()]
        lists += [
            each[key] for each in settings["resources"].values() for key in ("hosts", "scaling")
        ]
        named = (name for each in lists for name in each if is_plain(name) and name[0] != "@")
        return sorted({*self.hosts, *named})

    def find_host(self, word: str) -> str | None:
        for length in (None, 1):
            for name in self.named_hosts:
                if name.lower().split(".")[:length] == word.lower().split(".")[:length]:
                    return name
        return None

    def covers(self, expressions: Iterable[str], host: str) -> bool:
        return names_host(expressions, host, self.settings["host_groups"])

    def resolved(self, expressions: list[str]) -> list[str]:
        return [name for name in self.named_hosts if self.covers(expressions, name)]

    def host_list(self, expressions: list[str]) -> list[str]:
        """Grid Engine's lists have hosts and groups, but no patterns."""
        return expressions if all(map(is_plain, expressions)) else self.resolved(expressions)

    def matching(self, keys: Iterable[str], host: str) -> list[str]:
        """The weakest first: the host's own name beats the rest, and of those the later wins."""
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
        return _TYPES_OF_ROTAS_OWN.get(word, "number")

    def spelled(self, values: Mapping[str, str]) -> dict[str, str]:
        return {name: written(self.type_of(name), text) for name, text in values.items()}


def is_plain(expression: str) -> bool:
    return not set(expression) & set("*?[|&!(")
