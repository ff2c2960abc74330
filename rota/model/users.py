"""Identifies the user who sends a command, and the account that a job's usage is charged to."""

from msgspec import Struct

Account = tuple[str, str]  # a user and a project, or "" for no project


class Caller(Struct, frozen=True):
    user: str
    unix_groups: frozenset[str] = frozenset()
    started_cluster: bool = False  # This makes the user an operator.
    is_shared_root: bool = False  # root, on a cluster that runs jobs as their submitters
