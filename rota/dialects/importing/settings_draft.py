"""Collects the imported settings, and what was left out or behaves differently in rota."""

from typing import Any

Tree = dict[str, Any]


class SettingsDraft:
    def __init__(self) -> None:
        self.tree: Tree = {}
        self.omissions: list[str] = []
        self.differences: list[str] = []

    def section(self, *keys: str) -> Tree:
        section = self.tree
        for key in keys:
            section = section.setdefault(key, {})
        return section

    def add_quota(self, quota: Tree) -> None:
        self.tree.setdefault("quotas", []).append(quota)
